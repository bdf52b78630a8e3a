import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { labelOf, type Entry } from "../files/entries";
import { canQuantize, PLACE_NAMES, SLOTS, type Slot } from "../files/slots";
import { Menu } from "../panels/Menu";
import type { Session } from "../session";
import { FileList } from "./FileList";
import type { Picker } from "./picking";

const TITLES: Record<Slot, string> = { float: "Float", quantized: "Quantized", data: "Data", dump: "Device dump" };

const FORMS: Record<Slot, string> = {
  float: "ONNX, .ort, TFLite, Circle or .pt2, with any external weights.",
  quantized: "ONNX, .ort, TFLite, Circle, .pt2, an ETRecord, or AIMET's encodings.",
  data: "Arrays (.npy, .npz, .pt, .safetensors, .pb, .h5, .raw), images, or text with a tokenizer.json. Labels give the task's accuracy.",
  dump: "An ETDump with its buffer, or tensors as .raw, .npy or .npz, in a folder or a zip.",
};

interface Props {
  session: Session;
  pick: Picker;
  openSettings: () => void;
}

/** What stands in for a slot's files, or qualifies them. */
function remarkOn(slot: Slot, { state: { inputs, settings, result, isStale } }: Session): string | undefined {
  const summary = isStale || result?.isOutline ? undefined : result?.summary;
  const isFilled = inputs.slots[slot].length > 0;
  if (summary && inputs.slots.report.length > 0) {
    const names = {
      float: summary.float_model,
      quantized: summary.quantized_model,
      data: `${summary.samples} samples`,
      dump: summary.dump,
    };
    return slot === "float" && summary.weights_unseen ? undefined : names[slot];
  }
  if (slot !== "data") return undefined;
  if (summary?.has_dump_inputs) return isFilled ? "not used" : "the dump's own";
  if (summary?.random_inputs) return "random";
  const samples = settings.typed["options.samples"];
  return samples && isFilled ? `first ${samples}` : undefined;
}

function SlotChip({ slot, session, pick, openSettings }: Props & { slot: Slot }): VNode {
  const { slots } = session.state.inputs;
  const [files, remark] = [slots[slot], remarkOn(slot, session)];
  const [isFilled, label] = [files.length > 0, useMemo(() => labelOf(files), [files])];
  const hasLabels = slot === "data" && files.some(({ role }) => role === "labels") && files.length > 1;
  const title = [TITLES[slot], isFilled && remark, hasLabels && "with labels"].filter(Boolean).join(", ");
  const content = (close: () => void): VNode => {
    const action = (text: string, act: () => void): VNode => (
      <button
        onClick={() => {
          close();
          act();
        }}
      >
        {text}
      </button>
    );
    return (
      <>
        <p class="muted">{FORMS[slot]}</p>
        {isFilled && <FileList files={files} areUsed assign={(some, role) => session.assign(some, role)} />}
        <div class="buttons">
          {action(isFilled ? "Replace…" : "Choose files…", () => pick("files", { into: slot }))}
          {action(isFilled ? "Replace with a folder…" : "Choose a folder…", () => pick("folder", { into: slot }))}
          {isFilled &&
            (slot === "data" || slot === "dump") &&
            action("Add files…", () => pick("files", { into: slot, adds: true }))}
          {slot === "quantized" && canQuantize(slots) && action("Make one here", openSettings)}
        </div>
      </>
    );
  };
  return (
    <div class={isFilled ? "slot filled" : "slot"} role="group" aria-label={`${TITLES[slot]} slot`} data-slot={slot}>
      <Menu
        name={`The ${PLACE_NAMES[slot]}`}
        title={isFilled ? label : undefined}
        label={
          <>
            <small>{title}</small>
            <span>{isFilled ? label : (remark ?? "+ Add")}</span>
          </>
        }
      >
        {content}
      </Menu>
      {isFilled && (
        <button
          class="remove"
          aria-label={`Remove the ${PLACE_NAMES[slot]}`}
          onClick={() => session.dispatch({ type: "remove", place: slot })}
        >
          ✕
        </button>
      )}
    </div>
  );
}

/** The four slots, and the files that are in none. */
export function SlotBar(props: Props): VNode {
  const { session } = props;
  const { aside, slots } = session.state.inputs;
  const list = (files: Entry[], areUsed: boolean): VNode | false =>
    files.length > 0 && <FileList {...{ files, areUsed }} assign={(some, role) => session.assign(some, role)} />;
  const documents = [...slots.recipe, ...slots.visq, ...slots.report];
  return (
    <div class="slots">
      {SLOTS.map((slot) => (
        <SlotChip key={slot} {...props} slot={slot} />
      ))}
      {aside.length + documents.length > 0 && (
        <Menu
          class="plain others"
          name="Other files"
          title="Files that are in no slot"
          label={`+${aside.length + documents.length}`}
        >
          {() => (
            <>
              <p class="muted">These are in no slot. Give one a role to use it.</p>
              {list(documents, true)}
              {list(aside, false)}
            </>
          )}
        </Menu>
      )}
    </div>
  );
}
