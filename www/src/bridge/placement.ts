import type { Operation } from "../engine/builds";
import { computeInTab, TooLarge, type Request, type Results, type Stages } from "../engine/scheduler";
import { computeOn } from "./client";
import type { Pairing } from "./pairing";

/** Does a job in the tab, or hands it to the bridge if it does not fit or the user would rather. */
export async function compute(
  { bridge, computesAll }: Pairing,
  request: Request,
  operation: Operation,
  stages?: Stages,
): Promise<Results> {
  if (bridge && computesAll) return computeOn(bridge, request, operation, stages);
  try {
    return await computeInTab(request, operation, stages);
  } catch (error) {
    if (!(error instanceof TooLarge)) throw error;
    if (bridge) return computeOn(bridge, request, operation, stages);
    throw new Error(
      `${error.message} Run \`quantscope serve\` and use its page, or run \`quantscope ${error.command}\` in a terminal. Neither has this limit.`,
      { cause: error },
    );
  }
}
