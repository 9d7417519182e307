import { findFiringAlerts } from '../analysis/alerts/evaluate';
import type { AlertEvaluation } from '../analysis/alerts/notify';
import { repeatAfterRepair } from '../collector/store/engine/repair-detection';
import type { Store } from '../collector/store/store';
import { getStoredAlertSettings } from './settings';

interface CachedEvaluation {
  evaluation: Promise<AlertEvaluation>;
  startTime: number;
  /** Undefined while the evaluation is running. */
  endTime?: number;
}

/** Given how long an evaluation took, returns for how long after its end the result may be reused. */
type TtlFunction = (durationMs: number) => number;

const latestEvaluationByStore = new WeakMap<Store, CachedEvaluation>();

/**
 * Evaluates the alert rules, or reuses the latest evaluation if it is still running or its TTL has not expired.
 * The notification channels and the viewer share this cache, so the viewer never lags behind a notification.
 */
export function evaluateAlerts(store: Store, getTtlMs: TtlFunction = () => 0): Promise<AlertEvaluation> {
  const cached = latestEvaluationByStore.get(store);
  if (cached && isReusable(cached, getTtlMs)) return cached.evaluation;

  const entry: CachedEvaluation = {
    evaluation: repeatAfterRepair(store.engine, () => runEvaluation(store)).finally(() => {
      entry.endTime = Date.now();
    }),
    startTime: Date.now(),
  };
  latestEvaluationByStore.set(store, entry);
  return entry.evaluation;
}

function isReusable({ startTime, endTime }: CachedEvaluation, getTtlMs: TtlFunction): boolean {
  return !endTime || Date.now() - endTime < getTtlMs(endTime - startTime);
}

async function runEvaluation(store: Store): Promise<AlertEvaluation> {
  const isStale = await store.refreshRollups().then(
    () => false,
    () => true,
  );
  const settings = await getStoredAlertSettings(store);
  const now = Date.now();
  const alerts = await findFiringAlerts(store, settings, now);
  return { alerts, settings, now, isStale };
}
