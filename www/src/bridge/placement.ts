import { TooLarge } from "../engine/pool";
import type { Bridge } from "./client";
import type { Pairing } from "./pairing";

/** Does a job in the tab, or hands it to the bridge if it does not fit or the user would rather. */
export async function somewhere<T>({ bridge, computesAll }: Pairing, inTab: () => Promise<T>, onBridge: (bridge: Bridge) => Promise<T>): Promise<T> {
  if (bridge && computesAll) return onBridge(bridge);
  try {
    return await inTab();
  } catch (error) {
    if (!(error instanceof TooLarge)) throw error;
    if (bridge) return onBridge(bridge);
    throw new Error(`${error.message} Run \`quantscope serve\` and use its page, or run \`quantscope ${error.command}\` in a terminal. Neither has this limit.`, { cause: error });
  }
}
