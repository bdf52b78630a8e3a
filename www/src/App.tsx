import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { usePairing } from "./bridge/pairing";
import type { Report } from "./engine/builds";
import { loadEngine } from "./engine/load";
import { fromDemo, fromDrop, fromInput } from "./files/gather";
import { BridgeBar } from "./panels/BridgeBar";
import { Files } from "./panels/Files";
import { Results } from "./panels/Results";
import { Running } from "./panels/Running";
import { VisqResults } from "./panels/VisqResults";
import { SettingsForm } from "./settings/SettingsForm";
import { useSession } from "./session";

function subjectOf({ quantized_model, float_model, weights_unseen, device }: Report): string {
  return `${quantized_model}${weights_unseen ? "" : ` against ${float_model}`}${device ? `, with ${device.dump}` : ""}`;
}

export function App(): VNode {
  const pairing = usePairing();
  const session = useSession(pairing);
  const { status, entries } = session;
  const result = "result" in status ? status.result : undefined;
  const [dragging, setDragging] = useState(false);
  const [showFiles, setShowFiles] = useState(false);
  const [asksForBridge, setAsksForBridge] = useState(false);
  const hasBridge = Boolean(pairing.bridge ?? pairing.offered);
  const filePicker = useRef<HTMLInputElement>(null);
  const folderPicker = useRef<HTMLInputElement>(null);

  useLayoutEffect(() => {
    document.body.dataset.state = status.state;
    document.body.dataset.harm = status.state === "running" || result?.diagnosing ? "running" : "done";
  }, [status]);

  useEffect(() => {
    // Only a head start: a failure is reported when the engine is needed.
    loadEngine().catch(() => undefined);
  }, []);

  // The whole window is the drop zone.
  useLayoutEffect(() => {
    const listening = new AbortController();
    const carriesFiles = (event: DragEvent): boolean => event.dataTransfer?.types.includes("Files") ?? false;
    const hover = (event: DragEvent): void => {
      if (carriesFiles(event)) event.preventDefault();
      setDragging(carriesFiles(event) && event.type === "dragover");
    };
    addEventListener("dragover", hover, listening);
    addEventListener("dragleave", hover, listening);
    addEventListener("drop", (event) => {
      hover(event);
      if (event.dataTransfer && carriesFiles(event)) session.add(fromDrop(event.dataTransfer));
    }, listening);
    return () => listening.abort();
  });

  const picked = ({ currentTarget: input }: { currentTarget: HTMLInputElement }): void => {
    if (input.files?.length) session.add(fromInput(input.files));
    input.value = "";
  };
  const pickers = (
    <div class="buttons">
      <button onClick={() => filePicker.current?.click()}>Choose files</button>
      <button onClick={() => folderPicker.current?.click()}>Choose a folder</button>
      {entries.length === 0 && <button class="primary" onClick={() => session.add(fromDemo())}>Try the demo</button>}
    </div>
  );

  return (
    <div class={dragging ? "app dragging" : "app"}>
      <input ref={filePicker} type="file" multiple hidden onChange={picked} />
      <input ref={folderPicker} type="file" hidden onChange={picked} {...{ webkitdirectory: true }} />
      <header>
        <h1>Quantscope</h1>
        <span class="subject">
          {result ? (result.visq ? result.report.float_model : subjectOf(result.report)) : "See where a quantized model loses accuracy"}
        </span>
        {result && <button aria-expanded={showFiles} onClick={() => setShowFiles(!showFiles)}>Files ({entries.length}) and settings</button>}
        {entries.length > 0 && <button onClick={session.clear}>Start over</button>}
        {!hasBridge && <button aria-expanded={asksForBridge} onClick={() => setAsksForBridge(!asksForBridge)}>Use a device</button>}
      </header>
      {(hasBridge || asksForBridge) && <BridgeBar {...{ pairing, session }} />}
      {status.state === "error" && <p class="error" role="alert">{status.message}</p>}
      {(!result || showFiles) && (
        <section class={result ? "intake drawer" : entries.length > 0 ? "intake filled" : "intake"}>
          <div class="column">
            <div class="dropzone">
              <h2>Drop a model and some inputs</h2>
              <p>ONNX, TFLite, Circle, .pt2 or an ETRecord. Add its quantized twin or a device's dump, or quantize it here. Nothing is uploaded.</p>
              <p>Inputs may be .npy, .npz, .pb, .h5, .raw, images, or text with a tokenizer.json: files or folders, in any order.</p>
              {pickers}
            </div>
            {status.state === "running" && !result && <Running progress={status.progress} cancel={session.cancel} />}
            {status.state === "idle" && status.hint && <p class="hint" role="status">{status.hint}</p>}
            {entries.length > 0 && <Files session={session} />}
          </div>
          {entries.length > 0 && <SettingsForm session={session} />}
        </section>
      )}
      {result && (result.visq ? <VisqResults result={result} files={result.visq} /> : <Results key={result.key} {...{ result, session }} />)}
    </div>
  );
}
