// Takes the pictures of the README and of the landing screen again.
import { expect, test } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { reaches, ROOT } from "../browser/page";

// That leaves a third of the size, which is part of the first load.
const TO_PALETTE = `import sys; from PIL import Image
Image.open(sys.argv[1]).quantize(method=Image.Quantize.FASTOCTREE).save(sys.argv[1], optimize=True)`;

for (const [colorScheme, name] of [
  ["light", "screenshot.png"],
  ["dark", "screenshot-dark.png"],
] as const) {
  test(name, async ({ page }) => {
    await page.setViewportSize({ width: 1366, height: 768 });
    await page.emulateMedia({ colorScheme });
    await page.goto("/?demo=digits");
    await reaches(page, "done");
    await expect(page.getByRole("figure", { name: "Heat map" })).toBeVisible();
    const path = join(ROOT, "docs", name);
    await page.screenshot({ path });
    execFileSync("python", ["-c", TO_PALETTE, path]);
  });
}
