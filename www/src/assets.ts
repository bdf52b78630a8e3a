async function urlOf(path: string): Promise<string> {
  if (location.protocol !== "file:") return path;
  // A page on disk may not fetch its neighbours, but may run them as scripts.
  const script = document.createElement("script");
  script.src = `${path}.js`;
  await new Promise((resolve) => {
    script.onload = script.onerror = resolve;
    document.head.append(script);
  });
  script.remove();
  return script.dataset.base64 ? `data:;base64,${script.dataset.base64}` : path;
}

/** One of the site's own binary files. */
export async function loadAsset(path: string): Promise<Blob> {
  const response = await fetch(await urlOf(path)).catch(() => undefined);
  if (!response?.ok) throw new Error(`The page could not load its file ${path}. Check the connection and try again.`);
  return response.blob();
}

export function download(name: string, type: string, content: string | Blob): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
