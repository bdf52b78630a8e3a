// onnxruntime-web. It has a worker to itself, so that a provider that hangs or crashes takes nothing else with it.
import type * as Ort from "onnxruntime-web";
import type { RuntimeTensor } from "../engine/builds";
import { describe } from "../failure";
import { serve } from "../workers/serve";
import { DeviceWatch, findAdapter, type Adapter } from "./gpu";
import type { Provider } from "./providers";

export interface Subject {
  name: string;
  hasNarrowFloats: boolean;
}

export interface Summary {
  device: string;
  /** The provider, if it left nodes to the CPU. */
  declining?: string;
  warnings: string[];
}

const FATAL = 4;

const ARRAYS = {
  float64: Float64Array,
  float32: Float32Array,
  float16: Uint16Array,
  int64: BigInt64Array,
  int32: Int32Array,
  int16: Int16Array,
  int8: Int8Array,
  uint64: BigUint64Array,
  uint32: Uint32Array,
  uint16: Uint16Array,
  uint8: Uint8Array,
  bool: Uint8Array,
};

class Runtime {
  private readonly sessions: Ort.InferenceSession[] = [];
  private watch?: DeviceWatch;
  private declines = false;

  constructor(
    private readonly ort: typeof Ort,
    private readonly provider: Provider,
    private readonly subject: Subject,
    private readonly adapter?: Adapter,
  ) {}

  private async attempt<T>(doing: string, work: () => Promise<T>): Promise<T> {
    const { name, hasNarrowFloats } = this.subject;
    const explained = work().catch((error: unknown) => {
      const lacksHalf = hasNarrowFloats && this.adapter?.features.has("shader-f16") === false;
      const likely = lacksHalf ? "it computes in float16, which this GPU or browser does not support, and " : "";
      throw new Error(`${name}: ${likely}onnxruntime-web's ${this.provider} provider ${doing}: ${describe(error)}`);
    });
    return Promise.race([...(this.watch ? [this.watch.lost] : []), explained]);
  }

  async open(model: Uint8Array): Promise<void> {
    const create = (session = {}): Promise<Ort.InferenceSession> =>
      this.ort.InferenceSession.create(model, {
        executionProviders: [this.provider],
        logSeverityLevel: FATAL,
        extra: { session },
      });
    // The runtime says nothing when a provider declines nodes, unless it is forbidden to run them itself.
    const strict = this.adapter && (await create({ disable_cpu_ep_fallback: "1" }).catch(() => undefined));
    this.declines ||= Boolean(this.adapter) && !strict;
    this.sessions.push(strict ?? (await this.attempt("cannot load it", create)));
    if (this.adapter) this.watch ??= new DeviceWatch(await this.ort.env.webgpu.device);
  }

  /** The results of each model that was opened. */
  async run(sample: number, inputs: RuntimeTensor[]): Promise<RuntimeTensor[][]> {
    const tensorOf = ({ dtype, bytes, shape }: RuntimeTensor): Ort.Tensor => {
      const type = dtype as keyof typeof ARRAYS;
      return new this.ort.Tensor(type, new ARRAYS[type](bytes.buffer), shape);
    };
    const feeds = Object.fromEntries(inputs.map((input) => [input.name, tensorOf(input)]));
    const results = [];
    for (const session of this.sessions) {
      const outputs = await this.attempt(`failed on sample ${sample}`, () => session.run(feeds));
      results.push(session.outputNames.flatMap((name) => packed(name, outputs[name])));
    }
    return results;
  }

  summary(): Summary {
    const { vendor, architecture } = this.adapter?.info ?? {};
    const hardware = [vendor, architecture].filter(Boolean).join(" ");
    const error = this.watch?.firstError;
    return {
      device: `onnxruntime-web ${this.ort.env.versions.web ?? ""}, ${this.provider}${hardware && ` on ${hardware}`}`,
      declining: this.declines ? this.provider : undefined,
      warnings: error ? [`WebGPU reported an error, so some layers may not have run: ${error}`] : [],
    };
  }
}

function packed(name: string, tensor?: Ort.Tensor): RuntimeTensor[] {
  if (!tensor || !ArrayBuffer.isView(tensor.data)) return [];
  const { buffer, byteOffset, byteLength } = tensor.data;
  const bytes = new Uint8Array(buffer as ArrayBuffer, byteOffset, byteLength);
  return [{ name, dtype: tensor.type, shape: [...tensor.dims], bytes }];
}

let started: Runtime | undefined;

function runtime(): Runtime {
  if (!started) throw new Error("The runtime has not started.");
  return started;
}

const methods = {
  async start(provider: Provider, script: string, binary: Blob, subject: Subject): Promise<void> {
    const ort = (await import(/* @vite-ignore */ script)) as typeof Ort;
    // More threads would need headers that a static host does not send.
    Object.assign(ort.env.wasm, { numThreads: 1, wasmBinary: await binary.arrayBuffer() });
    ort.env.logLevel = "fatal";
    started = new Runtime(ort, provider, subject, provider === "webgpu" ? await findAdapter() : undefined);
  },
  open: (model: Uint8Array): Promise<void> => runtime().open(model),
  run: (sample: number, inputs: RuntimeTensor[]): Promise<RuntimeTensor[][]> => runtime().run(sample, inputs),
  summary: (): Summary => runtime().summary(),
};

export type Methods = typeof methods;

serve(methods);
