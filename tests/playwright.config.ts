import { defineConfig } from "@playwright/test";

const PORT = 4317;

export default defineConfig({
  workers: 2,
  reporter: "list",
  forbidOnly: true,
  use: {
    baseURL: `http://127.0.0.1:${PORT}`,
    viewport: { width: 1360, height: 820 },
    launchOptions: { executablePath: process.env.CHROMIUM },
  },
  expect: { timeout: 30_000 },
  webServer: {
    command: `npm --prefix ../www run --silent serve -- --port ${PORT} --strictPort`,
    port: PORT,
    gracefulShutdown: { signal: "SIGTERM", timeout: 5000 },
  },
  projects: [
    { name: "browser", testDir: "browser", timeout: 90_000 },
    { name: "bench", testDir: "bench", timeout: 900_000, expect: { timeout: 800_000 } },
  ],
});
