// The little of WebGPU that is needed to say what went wrong with it.

export interface Adapter {
  features: ReadonlySet<string>;
  info?: { vendor: string; architecture: string };
}

interface Device extends EventTarget {
  lost: Promise<{ message: string }>;
}

export async function findAdapter(): Promise<Adapter> {
  const { gpu } = navigator as { gpu?: { requestAdapter: () => Promise<Adapter | null> } };
  const adapter = await gpu?.requestAdapter();
  if (adapter) return adapter;
  const cause = gpu
    ? "WebGPU has no adapter here, so the GPU is missing or the browser has blocked it"
    : isSecureContext
      ? "This browser has no WebGPU"
      : "WebGPU needs a page on https or localhost";
  throw new Error(`${cause}. Choose another device.`);
}

/** A device fails apart from the calls that use it, which may then hang or give zeros. */
export class DeviceWatch {
  /** It never resolves. */
  readonly lost: Promise<never>;
  firstError?: string;

  constructor(given: unknown) {
    const device = given as Device;
    this.lost = device.lost.then(({ message }) => {
      const cause = message ? ` (${message.replace(/\.$/, "")})` : "";
      throw new Error(
        `The GPU device was lost${cause}. It may have run out of memory or time. Run it again, or choose another device.`,
      );
    });
    this.lost.catch(() => undefined);
    device.addEventListener("uncapturederror", (event) => {
      this.firstError ??= (event as Event & { error: Error }).error.message.split("\n")[0];
    });
  }
}
