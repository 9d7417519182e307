import { afterAll, beforeAll } from 'vitest';
import { buildReport, type ReportRequest } from '../../analysis/report/report';
import { decodeJson } from '../../collector/otlp/json';
import { DataDirectoryEngine } from '../../collector/store/engine/data-directory';
import { Store } from '../../collector/store/store';
import type { Call } from '../../instrumentation/call';
import { encodeOtlpJson } from './calls';
import { createTempDirectory } from './paths';

async function openTempStore() {
  return Store.open(await DataDirectoryEngine.open(createTempDirectory()));
}

/**
 * Opens one store before the tests of the enclosing suite, and closes it after them. The tests share the store, so each
 * test isolates its calls under a separate service name.
 */
export function useStore(openStore = openTempStore) {
  let store: Store;
  let serviceCount = 0;
  beforeAll(async () => {
    store = await openStore();
  });
  afterAll(() => store.close());

  function generateServiceName() {
    serviceCount++;
    return `service-${serviceCount}`;
  }

  /** Writes and aggregates `calls`, and returns `service`. */
  async function addCalls(calls: Call[], service = generateServiceName(), resourceAttributes = {}) {
    await store.write(decodeJson(Buffer.from(encodeOtlpJson(calls, service, resourceAttributes))));
    await store.refreshRollups();
    return service;
  }

  /** Writes `calls` under a new service name, and returns the report for that service. */
  async function addCallsAndReport(calls: Call[], request: ReportRequest = {}) {
    const service = await addCalls(calls);
    return buildReport(store, { ...request, service });
  }

  return {
    get store() {
      return store;
    },
    addCalls,
    addCallsAndReport,
    buildReport: (request: ReportRequest = {}) => buildReport(store, request),
  };
}
