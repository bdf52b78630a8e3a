import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

export function Picture({ image, name }: { image: ImageData; name: string }): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => canvas.current?.getContext("2d")?.putImageData(image, 0, 0), [image]);
  return <canvas ref={canvas} width={image.width} height={image.height} role="img" aria-label={name} />;
}
