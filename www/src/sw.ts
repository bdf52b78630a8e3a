// The service worker. It answers only when the network does not, so a visitor never sees an old release.

/** The build fills this in. `first` is what a first visit loads anyway, with its engine. `onUse` is kept only once it is used. */
declare const SITE: { version: string; first: string[]; rest: string[]; onUse: string[] };

interface Extendable extends Event {
  waitUntil: (work: Promise<unknown>) => void;
}

interface Fetching extends Extendable {
  request: Request;
  respondWith: (response: Promise<Response>) => void;
}

const scope = self as unknown as { skipWaiting: () => Promise<void>; clients: { claim: () => Promise<void> } };
const here = new URL(location.href);
const folder = new URL(".", here).href;
// Other sites may share the origin.
const prefix = `quantscope ${folder} `;
const name = prefix + SITE.version;
const first = [...SITE.first, `engine/${here.searchParams.get("engine") ?? "simd128"}.wasm`];

async function keep(paths: string[]): Promise<void> {
  const cache = await caches.open(name);
  const found = await Promise.all(paths.map((path) => cache.match(path)));
  await cache.addAll(paths.filter((_, index) => !found[index]).map((path) => new Request(path, { cache: "no-cache" })));
}

async function dropOldReleases(): Promise<void> {
  await Promise.all(
    (await caches.keys()).filter((key) => key.startsWith(prefix) && key !== name).map((key) => caches.delete(key)),
  );
}

async function answer(event: Fetching, path: string): Promise<Response> {
  const response = await fetch(event.request).catch(() => undefined);
  if (response?.ok && SITE.onUse.includes(path)) {
    const copy = response.clone();
    event.waitUntil(caches.open(name).then((cache) => cache.put(path, copy)));
  }
  return response ?? (await caches.match(path, { cacheName: name })) ?? Response.error();
}

addEventListener("install", (event) => (event as Extendable).waitUntil(keep(first).then(() => scope.skipWaiting())));
addEventListener("activate", (event) =>
  (event as Extendable).waitUntil(dropOldReleases().then(() => scope.clients.claim())),
);
addEventListener("message", (event) => (event as Event as Extendable).waitUntil(keep(SITE.rest)));
addEventListener("fetch", (event) => {
  const { request } = event as Fetching;
  const path = request.url.startsWith(folder) && (request.url.slice(folder.length).replace(/[?#].*/, "") || "./");
  const kept = path === "index.html" ? "./" : path;
  if (kept && [...first, ...SITE.rest, ...SITE.onUse].includes(kept))
    (event as Fetching).respondWith(answer(event as Fetching, kept));
});

export {};
