import { expect, test } from "@playwright/test";
import { join } from "node:path";
import {
  colourBy,
  exported,
  fault,
  give,
  pageReport,
  press,
  python,
  ROOT,
  selected,
  setThreshold,
  showTab,
} from "./page";

const rows = (page) => page.getByRole("table", { name: "Layers" }).locator("tbody td.name");
const picture = (page) => page.locator(".stage canvas").evaluate((canvas) => canvas.toDataURL());

/** Each box of the exported graph, by its name. */
async function boxes(page) {
  const found = (await exported(page, "SVG")).matchAll(
    /<g transform="([^"]*)"[^>]*><title>([^<]*)<\/title>[\s\S]*?fill="(#\w+)"[^>]*\/>\n<text[^>]*>([^<]*)<\/text>\n<text[^>]*>([^<]*)</g,
  );
  return Object.fromEntries(
    [...found].map(([, place, name, fill, heading, value]) => [name, { place, fill, heading, value }]),
  );
}

async function giveTransformer(page) {
  const folder = test.info().outputPath("pair");
  python(join(ROOT, "tests/bench/synthetic.py"), folder, "400");
  await give(
    page,
    ["fp32.onnx", "int8.onnx", "data.npz"].map((name) => join(folder, name)),
  );
}

test.beforeEach(({ page }) => page.goto("/"));

test("a group takes its worst member's score, and recolouring moves nothing", async ({ page }) => {
  await giveTransformer(page);
  await colourBy(page, "Own error");
  await page.getByRole("button", { name: "Fold", exact: true }).click();
  const [folded, { layers }] = [await boxes(page), await pageReport(page)];
  expect(Object.keys(folded).sort()).toEqual(
    ["x", "mask", ...Array.from({ length: 20 }, (_, index) => `layer.${index}`)].sort(),
  );
  const own = layers.filter(({ tensor }) => tensor.startsWith("/layer.7/")).map((layer) => Number(layer.own.sqnr_db));
  expect(folded["layer.7"]).toMatchObject({
    heading: "+ layer.7",
    value: `${Math.min(...own.filter(Number.isFinite)).toFixed(1)} dB`,
  });

  await setThreshold(page, "200");
  const judged = await boxes(page);
  expect(judged["layer.7"].fill).not.toBe(folded["layer.7"].fill);
  expect(Object.values(judged).map(({ place }) => place)).toEqual(Object.values(folded).map(({ place }) => place));

  await page.getByLabel("Search").fill("Softmax_150");
  await page.getByLabel("Search").press("Enter");
  await expect(selected(page)).toHaveText("layer.7.attention.Softmax_150");
  expect(Object.keys(await boxes(page))).toEqual(
    expect.arrayContaining(["layer.7.attention.Softmax_150", "layer.7.feed"]),
  );
});

test("the keys open groups, and the minimap and a long table move", async ({ page }) => {
  await giveTransformer(page);
  await showTab(page, "Table");
  await press(page, "#");
  const table = page.getByRole("group", { name: /^Rows/ });
  await table.press("End");
  await expect(page.locator("tr.selected")).toContainText("402");
  await expect(page.locator("tr.selected")).toBeInViewport();
  expect(await rows(page).count()).toBeLessThan(200);
  await table.press("Home");
  await expect(selected(page)).toHaveText("x");
  await showTab(page, "Graph");

  await page.getByRole("button", { name: "Fold", exact: true }).click();
  await expect.poll(async () => Object.keys(await boxes(page)).length).toBe(22);
  const canvas = page.locator(".stage canvas");
  await canvas.press("ArrowDown");
  await expect(page.getByRole("region", { name: "Graph" })).toContainText("layer.0, 20 layers, closed");
  await canvas.press("Enter");
  await expect.poll(async () => (await boxes(page))["layer.0"].heading).toBe("− layer.0");
  await canvas.press("ArrowDown");
  await canvas.press("Escape");
  await expect.poll(async () => (await boxes(page))["layer.0"].heading).toBe("+ layer.0");

  const [{ width, height }, before] = [await canvas.boundingBox(), await picture(page)];
  await canvas.click({ position: { x: width - 20, y: height - 10 } });
  await expect.poll(() => picture(page)).not.toBe(before);
  // The end of the graph is in the middle now.
  await canvas.hover({ position: { x: width / 2, y: height / 2 - 25 } });
  await expect(canvas).toHaveAttribute("title", "layer.19");
});

test("the next worst layer, the plot by depth and the table lead to one another", async ({ page }) => {
  await give(page, fault("clipping"));
  await colourBy(page, "Own error");
  const { layers } = await pageReport(page);
  const worst = layers
    .filter(({ own }) => typeof own.sqnr_db === "number")
    .toSorted((a, b) => a.own.sqnr_db - b.own.sqnr_db)
    .map(({ tensor }) => tensor);
  await page.getByRole("button", { name: "Next worst" }).click();
  await page.keyboard.press("n");
  await expect(selected(page)).toHaveText(worst[2]);
  await page.keyboard.press("p");
  await expect(selected(page)).toHaveText(worst[1]);
  const depth = page.getByRole("slider", { name: "Depth" });
  await expect(depth).toHaveAttribute("aria-valuetext", worst[1]);
  const [{ width }, { graph }] = [await depth.boundingBox(), await pageReport(page)];
  await depth.click({
    position: { x: (width * (graph.findIndex(({ tensor }) => tensor === "relu_3") + 0.5)) / graph.length, y: 20 },
  });
  await expect(selected(page)).toHaveText("relu_3");
  await depth.press("ArrowRight");
  await showTab(page, "Table");
  await expect(page.locator("tr.selected")).toContainText("conv_4");
  await showTab(page, "Graph");
  const outlines = (
    await depth.locator("path").evaluateAll((paths) => paths.map((path) => path.getAttribute("d")))
  ).join("");
  const [[, tallest]] = [...outlines.matchAll(/M(\d+) 1v(-?[\d.]+)/g)].sort((a, b) => Number(a[2]) - Number(b[2]));
  expect(graph[tallest].tensor).toBe("conv_4");
});
