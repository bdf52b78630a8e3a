import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { usePairing } from "./bridge/pairing";
import { isOwn, parseLink, recall } from "./bridge/link";
import { fromAddress, fromDemo, IS_EMBEDDED } from "./files/demos";
import { fromDrop, fromInput } from "./files/gather";
import { keepOffline } from "./offline";
import { BridgeBar } from "./panels/BridgeBar";
import { Files } from "./panels/Files";
import { Header } from "./panels/Header";
import { Results } from "./panels/Results";
import { Running } from "./panels/Running";
import { VisqResults } from "./panels/VisqResults";
import { useSession } from "./session";
import { SettingsForm } from "./settings/SettingsForm";
import { loadViewer } from "./viewer/store";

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
    const [asked, link] = [fromAddress(), parseLink(location.hash) ?? recall()];
    if (asked) session.add(asked);
    const isOnHost = !IS_EMBEDDED && !(link && isOwn(link));
    // Only a head start: a failure is reported when the engine is needed.
    loadViewer()
      .then(() => (isOnHost ? keepOffline() : undefined))
      .catch(() => undefined);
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
    addEventListener(
      "drop",
      (event) => {
        hover(event);
        if (event.dataTransfer && carriesFiles(event)) session.add(fromDrop(event.dataTransfer));
      },
      listening,
    );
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
      {entries.length === 0 && (
        <button class="primary" onClick={() => session.add(fromDemo("digits"))}>
          Try the demo
        </button>
      )}
    </div>
  );

  return (
    <div class={dragging ? "app dragging" : "app"}>
      <input ref={filePicker} type="file" multiple hidden onChange={picked} />
      <input ref={folderPicker} type="file" hidden onChange={picked} {...{ webkitdirectory: true }} />
      <Header status={status}>
        {result && (
          <button aria-expanded={showFiles} onClick={() => setShowFiles(!showFiles)}>
            Files ({entries.length}) and settings
          </button>
        )}
        {entries.length > 0 && !IS_EMBEDDED && <button onClick={session.clear}>Start over</button>}
        {!hasBridge && !IS_EMBEDDED && (
          <button aria-expanded={asksForBridge} onClick={() => setAsksForBridge(!asksForBridge)}>
            Use a device
          </button>
        )}
      </Header>
      {(hasBridge || asksForBridge) && <BridgeBar {...{ pairing, session }} />}
      {(!result || showFiles) && (
        <section
          role={result ? "region" : "main"}
          aria-label="Intake"
          class={result ? "intake drawer" : entries.length > 0 ? "intake filled" : "intake"}
        >
          <div class="column">
            <div class="dropzone">
              <h2>Drop a model and some inputs</h2>
              <p>
                ONNX, TFLite, Circle, .pt2 or an ETRecord. Add its quantized version or a device's dump, or quantize it
                here. Nothing is uploaded.
              </p>
              <p>
                Inputs may be .npy, .npz, .pt, .safetensors, .pb, .h5, .raw, images, or text with a tokenizer.json:
                files or folders, in any order.
              </p>
              {pickers}
              {entries.length === 0 && (
                <p>
                  A saved report opens here too. Or see <a href="gallery.html">what common faults look like</a>.
                </p>
              )}
            </div>
            {status.state === "running" && !result && <Running progress={status.progress} cancel={session.cancel} />}
            {status.state === "idle" && status.hint && (
              <p class="hint" role="status">
                {status.hint}
              </p>
            )}
            {entries.length > 0 && <Files session={session} />}
          </div>
          {entries.length > 0 && <SettingsForm session={session} />}
        </section>
      )}
      {result &&
        (result.visq ? (
          <VisqResults key={result.key} result={result} />
        ) : (
          <Results key={result.key} {...{ result, session }} />
        ))}
    </div>
  );
}
