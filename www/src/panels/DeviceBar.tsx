import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { download } from "../assets";
import { formatLink, parseLink } from "../bridge/link";
import type { Pairing } from "../bridge/pairing";
import { BROWSER_DEVICES } from "../device/providers";
import { has } from "../files/entries";
import { hasModel } from "../files/slots";
import type { Session } from "../session";

function Connect({ pairing: { offered, isConnecting, problem, connect } }: { pairing: Pairing }): VNode {
  const origin = location.protocol.startsWith("http") ? ` --allow-origin ${location.origin}` : "";
  const submit = (event: SubmitEvent & { currentTarget: HTMLFormElement }): void => {
    event.preventDefault();
    connect(parseLink(event.currentTarget.querySelector("input")?.value ?? ""));
  };
  return (
    <form class="devices" aria-label="Bridge" onSubmit={submit}>
      <span>
        For a native runtime or a phone, start <code>quantscope serve{origin}</code>
      </span>
      <input
        key={offered?.token}
        aria-label="The bridge's link"
        placeholder="Paste the link that it prints"
        autocomplete="off"
        defaultValue={offered && formatLink(offered)}
      />
      <button disabled={isConnecting}>{isConnecting ? "Connecting…" : "Connect"}</button>
      {problem && (
        <p class="bad" role="alert">
          {problem}
        </p>
      )}
    </form>
  );
}

function Devices({ pairing, session }: { pairing: Pairing; session: Session }): VNode {
  const [{ inputs, running }, { bridge }] = [session.state, pairing];
  const [chosen, choose] = useState<string>();
  const [dumps, setDumps] = useState(true);
  const devices = [...(bridge?.devices ?? []), ...BROWSER_DEVICES];
  const usual = devices.find(({ spec }) => spec.startsWith(has(inputs.slots.quantized, "program") ? "adb" : "ort"));
  const device = (devices.find(({ spec }) => spec === chosen) ?? usual ?? devices[0])?.spec ?? "";
  const dump = inputs.slots.dump.find(({ isRun }) => isRun);
  return (
    <div class="devices">
      <label>
        Device
        <select value={device} onChange={(event) => choose(event.currentTarget.value)}>
          {devices.map(({ spec, description }) => (
            <option key={spec} value={spec}>
              {spec} ({description})
            </option>
          ))}
        </select>
      </label>
      <label class="option">
        <input type="checkbox" checked={dumps} onChange={() => setDumps(!dumps)} /> Intermediate outputs
        <small>Without them, the runtime may fuse layers.</small>
      </label>
      {bridge && (
        <label class="option">
          <input
            type="checkbox"
            checked={pairing.computesAll}
            onChange={() => pairing.setComputesAll(!pairing.computesAll)}
          />{" "}
          Compute on the bridge
          <small>Large jobs go there anyway.</small>
        </label>
      )}
      <button
        class="primary"
        title={hasModel(inputs.slots) ? undefined : "Drop a model first"}
        disabled={!hasModel(inputs.slots) || pairing.isConnecting || running?.isRequested}
        onClick={() => session.run({ device, outputs_only: !dumps })}
      >
        Run on device
      </button>
      {dump && <button onClick={() => download(dump.path, "application/zip", dump.blob)}>Save dump</button>}
      {bridge && (
        <span class="buttons">
          <button class="link" disabled={pairing.isConnecting} onClick={() => pairing.connect(bridge.link)}>
            Refresh devices
          </button>
          <button class="link" onClick={pairing.disconnect}>
            Disconnect
          </button>
        </span>
      )}
      {bridge && bridge.problems.length > 0 && (
        <details open={bridge.devices.length === 0}>
          <summary class="muted">Missing a device?</summary>
          {bridge.problems.map((problem) => (
            <p key={problem}>{problem}</p>
          ))}
        </details>
      )}
    </div>
  );
}

export function DeviceBar({ pairing, session }: { pairing: Pairing; session: Session }): VNode {
  return (
    <section class="device-bar" aria-label="Devices">
      <Devices {...{ pairing, session }} />
      {!pairing.bridge && <Connect pairing={pairing} />}
    </section>
  );
}
