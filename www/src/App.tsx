import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useReducer, useRef, useState } from "preact/hooks";
import { isOwn, parseLink, recall } from "./bridge/link";
import { usePairing } from "./bridge/pairing";
import { fromAddress, IS_EMBEDDED } from "./files/demos";
import { lastReport, type LastReport } from "./files/lastReport";
import { isEmpty } from "./files/slots";
import { useDropping, usePicker } from "./intake/picking";
import { Landing } from "./intake/Landing";
import { Messages } from "./intake/Messages";
import { SlotBar } from "./intake/SlotBar";
import { keepOffline } from "./offline";
import { DeviceBar } from "./panels/DeviceBar";
import { Exports, type Exporter } from "./panels/Exports";
import { Header } from "./panels/Header";
import { Results } from "./panels/Results";
import { Session } from "./session";
import { SettingsForm } from "./settings/SettingsForm";
import { isPartial } from "./status";
import { loadViewer } from "./viewer/store";

export function App(): VNode {
  const pairing = usePairing();
  // A bridge may connect while files are being read.
  const paired = useRef(pairing);
  paired.current = pairing;
  const [, render] = useReducer((count: number) => count + 1, 0);
  const session = useMemo(
    () =>
      new Session(
        () => render(undefined),
        () => paired.current,
      ),
    [],
  );
  const { inputs, result, running, isStale } = session.state;
  const [isDragging, [pick, pickers]] = [useDropping(session), usePicker(session)];
  const [showsSettings, setShowsSettings] = useState(false);
  const [asksForDevice, setAsksForDevice] = useState(false);
  const [last, setLast] = useState<LastReport>();
  const exporter = useRef<Exporter>(undefined);

  useLayoutEffect(() => {
    const [asked, link] = [fromAddress(), parseLink(location.hash) ?? recall()];
    if (asked) session.add(asked, {}, true);
    void lastReport().then(setLast);
    const isOnHost = !IS_EMBEDDED && !(link && isOwn(link));
    // Only a head start: a failure is reported when the engine is needed.
    loadViewer()
      .then(() => (isOnHost ? keepOffline() : undefined))
      .catch(() => undefined);
  }, []);

  const hasFiles = !isEmpty(inputs.slots) || inputs.questions.length > 0;
  const hasBridge = Boolean(pairing.bridge ?? pairing.offered ?? pairing.problem);
  const layout = result ? "with-result" : hasFiles || showsSettings ? "without-result" : "at-start";
  const openSettings = (): void => setShowsSettings(true);
  const closeSettings = (): void => setShowsSettings(false);
  const startOver = (): void => {
    session.clear();
    setLast(undefined);
    closeSettings();
  };

  return (
    <div class={isDragging ? "app dragging" : "app"}>
      {pickers}
      <Header subject={<SlotBar {...{ session, pick, openSettings }} />}>
        {result && (
          <Exports {...{ result, exporter }} isWaiting={isPartial(result) || running?.isDiagnosing === true} />
        )}
        <button aria-expanded={showsSettings} onClick={() => setShowsSettings(!showsSettings)}>
          Settings
        </button>
        {!hasBridge && !IS_EMBEDDED && (
          <button aria-expanded={asksForDevice} onClick={() => setAsksForDevice(!asksForDevice)}>
            Use a device
          </button>
        )}
        {(layout !== "at-start" || last) && !IS_EMBEDDED && <button onClick={startOver}>Start over</button>}
      </Header>
      <main class={`workspace ${layout}${isStale ? " stale" : ""}`}>
        <Messages session={session} openSettings={result && !showsSettings ? openSettings : undefined} />
        {result && <Results key={result.key} {...{ result, session, exporter }} />}
        {(hasBridge || asksForDevice) && <DeviceBar {...{ pairing, session }} />}
        {layout === "at-start" && <Landing {...{ session, pick, last }} />}
        {(showsSettings || layout === "without-result") && (
          <SettingsForm session={session} close={result || !hasFiles ? closeSettings : undefined} />
        )}
      </main>
    </div>
  );
}
