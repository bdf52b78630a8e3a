import { useEffect, useState } from "preact/hooks";
import { IS_EMBEDDED } from "../files/demos";
import { loadViewer } from "../viewer/store";
import { answers, connect, type Bridge } from "./client";
import { isOwn, remember, takeLink, type Link } from "./link";
import { LOST } from "./response";

const HEARTBEAT_MS = 2000;

export interface Pairing {
  bridge?: Bridge;
  /** One that the page was opened with. */
  offered?: Link;
  isConnecting: boolean;
  problem?: string;
  /** Everything is computed there, and not only what is too large for the tab. */
  computesAll: boolean;
  setComputesAll: (all: boolean) => void;
  connect: (link: Link | undefined) => void;
  disconnect: () => void;
}

export function usePairing(): Pairing {
  const [state, setState] = useState<Pick<Pairing, "bridge" | "offered" | "isConnecting" | "problem">>({
    isConnecting: false,
  });
  const [computesAll, setComputesAll] = useState(false);

  const pair = (link: Link | undefined): void => {
    if (!link) {
      setState({
        isConnecting: false,
        problem: "That is not a bridge's link. Paste the whole line that `quantscope serve` printed.",
      });
      return;
    }
    setState((old) => ({ ...old, offered: link, isConnecting: true }));
    loadViewer()
      .then(({ basics }) => connect(link, basics.version))
      .then((bridge) => {
        remember(link);
        setState({ bridge, isConnecting: false });
      })
      .catch((error: unknown) => setState({ offered: link, isConnecting: false, problem: (error as Error).message }));
  };

  useEffect(() => {
    // The page around a frame could trick the user into clicks.
    if (IS_EMBEDDED) return;
    // Another site waits for a click, since the browser then asks for the user's permission.
    const offer = (): void => {
      const offered = takeLink();
      if (offered && isOwn(offered)) pair(offered);
      else if (offered) setState({ offered, isConnecting: false });
    };
    offer();
    addEventListener("hashchange", offer);
    return () => removeEventListener("hashchange", offer);
  }, []);

  const link = state.bridge?.link;
  useEffect(() => {
    if (!link) return;
    let isWatching = true;
    const check = async (): Promise<void> => {
      if (document.hidden || (await answers(link)) || !isWatching) return;
      remember(undefined);
      setState({ isConnecting: false, problem: LOST });
    };
    const timer = setInterval(() => void check(), HEARTBEAT_MS);
    return () => {
      isWatching = false;
      clearInterval(timer);
    };
  }, [link]);

  return {
    ...state,
    computesAll,
    setComputesAll,
    connect: pair,
    disconnect() {
      remember(undefined);
      setState({ isConnecting: false });
    },
  };
}
