import { stored } from "../storage";

/** All that a link says of a bridge. It names no host, so no link can send the user's files off this machine. */
export interface Link {
  port: number;
  token: string;
}

const KEY = "quantscope-bridge";

export function parseLink(text: string): Link | undefined {
  const [, port, token] = /bridge=(\d{1,5})\.([0-9a-f]{32})\b/.exec(text) ?? [];
  return port && token ? { port: Number(port), token } : undefined;
}

export const formatLink = ({ port, token }: Link): string => `http://127.0.0.1:${port}/#bridge=${port}.${token}`;

/** Whether the bridge served this very page. */
export const isOwn = ({ port }: Link): boolean =>
  ["127.0.0.1", "localhost"].includes(location.hostname) && location.port === String(port);

export const addressOf = (link: Link): string => (isOwn(link) ? location.origin : `http://127.0.0.1:${link.port}`);

/** For a reload of this tab. */
export function remember(link: Link | undefined): void {
  stored(() => (link ? sessionStorage.setItem(KEY, formatLink(link)) : sessionStorage.removeItem(KEY)));
}

export const recall = (): Link | undefined => parseLink(stored(() => sessionStorage.getItem(KEY)) ?? "");

/** The link that opened the page. It is taken out of the address, which gets copied and bookmarked. */
export function takeLink(): Link | undefined {
  const link = parseLink(location.hash);
  if (link) history.replaceState(null, "", location.pathname + location.search);
  return link ?? recall();
}
