import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { download } from "../assets";
import type { Bridge } from "../bridge/client";
import { formatLink, parseLink } from "../bridge/link";
import type { Pairing } from "../bridge/pairing";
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
    <form class="bridge" aria-label="Bridge" onSubmit={submit}>
      <span>
        To use a real runtime or a phone, start <code>quantscope serve{origin}</code>
      </span>
      <input
        key={offered?.token}
        aria-label="The bridge's link"
        placeholder="Paste the link that it prints"
        autocomplete="off"
        defaultValue={offered && formatLink(offered)}
      />
      <button class="primary" disabled={isConnecting}>
        {isConnecting ? "Connecting…" : "Connect"}
      </button>
      {problem && (
        <p class="bad" role="alert">
          {problem}
        </p>
      )}
    </form>
  );
}

function Devices({ bridge, pairing, session }: { bridge: Bridge; pairing: Pairing; session: Session }): VNode {
  const {
    inputs: { slots },
    running,
  } = session.state;
  const [chosen, choose] = useState<string>();
  const [dumps, setDumps] = useState(true);
  const usual =
    bridge.devices.find(({ spec }) => spec.startsWith(has(slots.quantized, "program") ? "adb" : "ort")) ??
    bridge.devices[0];
  const device = (bridge.devices.find(({ spec }) => spec === chosen) ?? usual)?.spec;
  const dump = slots.dump.find(({ isRun }) => isRun);
  return (
    <section class="bridge" aria-label="Bridge">
      <label>
        Device
        <select value={device} onChange={(event) => choose(event.currentTarget.value)}>
          {bridge.devices.map(({ spec, description }) => (
            <option key={spec} value={spec}>
              {spec} ({description})
            </option>
          ))}
          {!device && <option>None found</option>}
        </select>
      </label>
      <label class="option">
        <input type="checkbox" checked={dumps} onChange={() => setDumps(!dumps)} /> Intermediate outputs
        <small>Without them, the runtime may fuse layers.</small>
      </label>
      <label class="option">
        <input
          type="checkbox"
          checked={pairing.computesAll}
          onChange={() => pairing.setComputesAll(!pairing.computesAll)}
        />{" "}
        Compute on the bridge
        <small>Large jobs go there anyway.</small>
      </label>
      <button
        class="primary"
        title={hasModel(slots) ? undefined : "Drop a model first"}
        disabled={!device || !hasModel(slots) || running?.isRequested}
        onClick={() => session.run({ device: device ?? "", outputs_only: !dumps })}
      >
        Run on device
      </button>
      {dump && <button onClick={() => download(dump.path, "application/zip", dump.blob)}>Save dump</button>}
      <span class="buttons">
        <button class="link" disabled={pairing.isConnecting} onClick={() => pairing.connect(bridge.link)}>
          Refresh devices
        </button>
        <button class="link" onClick={pairing.disconnect}>
          Disconnect
        </button>
      </span>
      {bridge.problems.length > 0 && (
        <details open={!device}>
          <summary class="muted">Missing a device?</summary>
          {bridge.problems.map((problem) => (
            <p key={problem}>{problem}</p>
          ))}
        </details>
      )}
    </section>
  );
}

export function BridgeBar({ pairing, session }: { pairing: Pairing; session: Session }): VNode {
  return pairing.bridge ? <Devices bridge={pairing.bridge} {...{ pairing, session }} /> : <Connect pairing={pairing} />;
}
