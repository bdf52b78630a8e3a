import type { VNode } from "preact";
import { fromDemo } from "../files/demos";
import { asEntry, type LastReport } from "../files/lastReport";
import type { Session } from "../session";
import { useIsDark } from "../theme";
import type { Picker } from "./picking";

const EXAMPLES = [
  {
    demo: "digits",
    kind: "ONNX, with labels",
    title: "Try the demo",
    text: "A digit classifier, quantized with onnxruntime's defaults. Find the layer that costs it accuracy, and repair it.",
  },
  {
    demo: "qnn",
    kind: "ExecuTorch on QNN",
    title: "A dump from Qualcomm's emulator",
    text: "The device's answer is wrong. Is that the backend, or the calibration?",
  },
  {
    demo: "mask-constant",
    kind: "ONNX, attention",
    title: "An attention mask in 8 bits",
    text: "A small encoder with the fault that ruins many int8 transformers.",
  },
  {
    demo: "device-mismatch",
    kind: "ONNX, with raw tensors",
    title: "A backend that pads wrongly",
    text: "The quantized model is sound, but one layer of a simulated device is not.",
  },
];

interface Props {
  session: Session;
  pick: Picker;
  last: LastReport | undefined;
}

export function Landing({ session, pick, last }: Props): VNode {
  const isDark = useIsDark();
  return (
    <section class="landing" aria-label="Start">
      <div class="pitch">
        <h2>Find out where your quantized model loses accuracy</h2>
        <p>Get a verdict on your own data, the layers and causes behind it, and a repaired model.</p>
        <div class="dropzone">
          <strong>Drop a float model, its quantized version and some inputs</strong>
          <span class="muted">
            ONNX, TFLite, Circle or ExecuTorch, and a device's dump if you have one. It all runs in this tab: nothing is
            uploaded.
          </span>
          <div class="buttons">
            <button class="primary" onClick={() => pick("files")}>
              Choose files
            </button>
            <button onClick={() => pick("folder")}>Choose a folder</button>
          </div>
        </div>
        {last && (
          <button class="last" onClick={() => session.dispatch({ type: "drop", files: [asEntry(last)] })}>
            Open the last report: <code>{last.subject}</code>{" "}
            {last.grade && <span class={`grade ${last.grade}`}>{last.grade}</span>}
          </button>
        )}
      </div>
      <img
        src={isDark ? "screenshot-dark.png" : "screenshot.png"}
        width={1366}
        height={768}
        alt="A result: the verdict and findings on the left, the graph coloured by each layer's share of the loss, and one layer's plots on the right"
      />
      <h3>
        Or start with an example. The <a href="gallery.html">gallery</a> has more.
      </h3>
      <ul class="examples">
        {EXAMPLES.map(({ demo, kind, title, text }) => (
          <li key={demo}>
            <button onClick={() => session.add(fromDemo(demo))}>
              <small>{kind}</small>
              <strong>{title}</strong>
              <span>{text}</span>
            </button>
          </li>
        ))}
      </ul>
    </section>
  );
}
