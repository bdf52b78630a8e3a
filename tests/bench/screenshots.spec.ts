// Takes the pictures of the README and of the landing screen again.
import { expect, test } from "@playwright/test";
import { join } from "node:path";
import { reaches, ROOT } from "../browser/page";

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
    await page.screenshot({ path: join(ROOT, "docs", name) });
  });
}
