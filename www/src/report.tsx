// The script of an HTML report. It has no files, and computes nothing.
import { render, type VNode } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { Header } from "./panels/Header";
import { Results } from "./panels/Results";
import { describe, resultOf, statusOf, type Status } from "./status";
import "./styles/index.css";
import { open, type View } from "./viewer/store";

const textOf = (id: string): string => document.getElementById(id)?.textContent ?? "";

function SavedReport(): VNode {
  const [status, setStatus] = useState<Status>({ state: "running" });
  useLayoutEffect(() => {
    open(new Blob([textOf("report")]), { view: JSON.parse(textOf("view")) as View })
      .then((opened) => setStatus(statusOf(resultOf(opened))))
      .catch((error: unknown) => setStatus({ state: "error", message: describe(error) }));
  }, []);
  const result = "result" in status ? status.result : undefined;
  return (
    <div class="app">
      <Header status={status} />
      {result && <Results result={result} />}
    </div>
  );
}

render(<SavedReport />, document.body.appendChild(document.createElement("div")));
