import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { download } from "../assets";
import type { Bridge } from "../bridge/client";
import { formatLink, parseLink } from "../bridge/link";
import type { Pairing } from "../bridge/pairing";
import { has, isModel } from "../files/entries";
import { isFromRun } from "../files/deviceRun";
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
  const { entries, status } = session;
  const [chosen, choose] = useState<string>();
  const [dumps, setDumps] = useState(true);
  const usual =
    bridge.devices.find(({ spec }) => spec.startsWith(has(entries, "program") ? "adb" : "ort")) ?? bridge.devices[0];
  const device = (bridge.devices.find(({ spec }) => spec === chosen) ?? usual)?.spec;
  const dump = entries.find(isFromRun);
  const hasModel = entries.some(isModel);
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
      <label title="Without them only the outputs are compared, and the runtime is free to fuse every layer">
        <input type="checkbox" checked={dumps} onChange={() => setDumps(!dumps)} /> Intermediate outputs
      </label>
      <button
        class="primary"
        title={hasModel ? undefined : "Drop a model first"}
        disabled={!device || !hasModel || status.state === "running"}
        onClick={() => session.run({ device: device ?? "", outputs_only: !dumps })}
      >
        Run on device
      </button>
      {dump && <button onClick={() => download(dump.path, "application/zip", dump.blob)}>Save dump</button>}
      <span class="buttons">
        <label title="A job that is too large for this tab goes there anyway">
          <input
            type="checkbox"
            checked={pairing.computesAll}
            onChange={() => pairing.setComputesAll(!pairing.computesAll)}
          />{" "}
          Compute on the bridge
        </label>
        <button disabled={pairing.isConnecting} onClick={() => pairing.connect(bridge.link)}>
          Refresh devices
        </button>
        <button onClick={pairing.disconnect}>Disconnect</button>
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
