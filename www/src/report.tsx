// The script of an HTML report. It has no files, and computes nothing.
import { render, type VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Exports, type Exporter } from "./panels/Exports";
import { Header } from "./panels/Header";
import { Results } from "./panels/Results";
import { describe } from "./failure";
import { errorOf, publish, resultOf, type Result, type Status } from "./status";
import "./styles/index.css";
import { open, type View } from "./viewer/store";

const textOf = (id: string): string => document.getElementById(id)?.textContent ?? "";

function subjectOf({ summary: { quantized_model, float_model, weights_unseen, dump } }: Result): string {
  const isAlone = weights_unseen || float_model === quantized_model;
  return `${quantized_model}${isAlone ? "" : ` against ${float_model}`}${dump ? `, with ${dump}` : ""}`;
}

function SavedReport(): VNode {
  const [status, setStatus] = useState<Status>({ running: {} });
  const exporter = useRef<Exporter>(undefined);
  useLayoutEffect(() => {
    open(new Blob([textOf("report")]), { view: JSON.parse(textOf("view")) as View })
      .then((opened) => setStatus({ result: resultOf(opened) }))
      .catch((error: unknown) => setStatus({ failure: describe(error) }));
  }, []);
  useLayoutEffect(() => publish(status), [status]);
  const [{ result }, error] = [status, errorOf(status)];
  return (
    <div class="app">
      <Header subject={<span class="subject">{result && subjectOf(result)}</span>}>
        {result && <Exports {...{ result, exporter }} isSaved />}
      </Header>
      <main class="workspace with-result">
        <div class="messages">
          {error && (
            <p class="message error" role="alert">
              {error}
            </p>
          )}
        </div>
        {result && <Results {...{ result, exporter }} />}
      </main>
    </div>
  );
}

render(<SavedReport />, document.body.appendChild(document.createElement("div")));
