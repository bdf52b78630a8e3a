// One tag embeds a live demo: <script src="…/embed.js" data-demo="clipping"></script>, or with data-files="a.onnx b.onnx".

async function fetchFile(path: string): Promise<{ path: string; blob: Blob }> {
  const response = await fetch(path).catch(() => undefined);
  if (!response?.ok) throw new Error(`${path}: the page around this demo could not load it.`);
  // A host answers for a folder with a listing, and some answer for any address with their front page.
  if (response.headers.get("content-type")?.startsWith("text/html") && !/\.html?$/i.test(path))
    throw new Error(`${path}: it is a folder or a web page. Name each file, or put a folder in a zip.`);
  return { path: decodeURIComponent(new URL(path, document.baseURI).pathname.slice(1)), blob: await response.blob() };
}

function embed(script: HTMLScriptElement): void {
  const { demo = "digits", files, height = "720" } = script.dataset;
  const address = new URL(`index.html?${files ? "files" : `demo=${encodeURIComponent(demo)}`}`, script.src);
  const frame = Object.assign(document.createElement("iframe"), {
    title: script.title || `Quantscope: ${files ?? demo}`,
    height,
  });
  Object.assign(frame.style, {
    width: "100%",
    boxSizing: "border-box",
    border: "1px solid #8b93a1",
    borderRadius: "6px",
  });
  script.after(frame);

  // The frame may contact no other site, so the files are fetched here and handed in.
  addEventListener("message", ({ source, data }) => {
    if (!files || source !== frame.contentWindow || data !== "quantscope: ready") return;
    void Promise.all(files.trim().split(/\s+/).map(fetchFile))
      .catch((error: unknown) => (error as Error).message)
      .then((answer) =>
        frame.contentWindow?.postMessage({ quantscope: answer }, address.protocol === "file:" ? "*" : address.origin),
      );
  });
  // A page may have many, and each computes.
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some(({ isIntersecting }) => isIntersecting)) return;
    observer.disconnect();
    frame.src = address.href;
  });
  observer.observe(frame);
}

if (document.currentScript instanceof HTMLScriptElement) embed(document.currentScript);

export {};
