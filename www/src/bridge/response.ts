import type { ErrorKind } from "../engine/builds";
import type { Progress } from "../engine/scheduler";
import { Failure } from "../failure";

/** A job's response is these, a line of JSON each. The bytes of a part follow its line. */
type Message =
  | { progress: Progress }
  | { part: { name: string; bytes: number } }
  | { error: { kind: ErrorKind; message: string } }
  | { answer: null };

export const LOST = "The connection to the bridge was lost. See whether `quantscope serve` is still running.";
const NEWLINE = 10;

class BodyReader {
  private pending: Uint8Array = new Uint8Array();

  constructor(private readonly source: ReadableStreamDefaultReader<Uint8Array>) {}

  /** As many bytes as have come, and at most as many as `count` says of those. */
  private async take(count: (available: Uint8Array) => number): Promise<Uint8Array> {
    while (this.pending.length === 0) {
      const next = await this.source.read().catch(() => undefined);
      if (!next?.value) throw new Error(LOST);
      this.pending = next.value;
    }
    const taken = this.pending.subarray(0, count(this.pending));
    this.pending = this.pending.subarray(taken.length);
    return taken;
  }

  async line(): Promise<string> {
    for (let text = "", decoder = new TextDecoder(); ;) {
      text += decoder.decode(await this.take((bytes) => bytes.indexOf(NEWLINE) + 1 || bytes.length), { stream: true });
      if (text.endsWith("\n")) return text;
    }
  }

  /** Through a stream, so that the browser may keep a large one on disk. */
  async blob(size: number): Promise<Blob> {
    let left = size;
    const pull = async (output: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
      if (left === 0) {
        output.close();
        return;
      }
      const bytes = await this.take(() => left);
      left -= bytes.length;
      output.enqueue(bytes);
    };
    return new Response(new ReadableStream({ pull })).blob().catch(() => {
      throw new Error(
        `The results (${Math.ceil(size / 1e6)} MB) did not all arrive. The browser may have no room for them, so use fewer samples.`,
      );
    });
  }
}

export async function readResponse(
  response: Response,
  onProgress: (progress: Progress) => void,
  onPart: (name: string, content: Blob) => void,
): Promise<void> {
  if (!response.body) throw new Error(LOST);
  for (const reader = new BodyReader(response.body.getReader()); ;) {
    const message = JSON.parse(await reader.line()) as Message;
    if ("answer" in message) return;
    if ("error" in message) throw new Failure(message.error.message, message.error.kind);
    if ("progress" in message) onProgress(message.progress);
    else onPart(message.part.name, await reader.blob(message.part.bytes));
  }
}
