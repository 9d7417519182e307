// Smoke test: starts the Compose stack, imports one call, and runs every panel and alert rule in Grafana. Needs Docker.
import assert from 'node:assert';
import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ALERT_RULES } from '../analysis/alerts/evaluate';
import { HOUR_MS } from '../common/time';
import { buildDashboards } from '../dashboards/grafana/dashboards';
import { CLICKHOUSE_PLUGIN_ID, DATASOURCE_UID } from '../dashboards/grafana/variables';
import { expandVariables } from '../dashboards/viewer/expand';

const SECRET_VARIABLE_NAMES = [
  'CLICKHOUSE_PASSWORD',
  'GRAFANA_ADMIN_PASSWORD',
  'ADVISORSCOPE_TOKEN',
  'ADVISORSCOPE_GRAFANA_PASSWORD',
];
const COLLECTOR_URL = 'http://127.0.0.1:4318';
const GRAFANA_URL = 'http://127.0.0.1:3000';
/** The cost of the call in examples/response.json. */
const EXPECTED_COST_USD = 0.0276;
const SPEND_COLUMN = 'Spend: total';
const MAX_RETRIES = 60;
const RETRY_DELAY_MS = 3000;

interface Panel {
  title: string;
  /** A panel that shows the result of another panel's query has no `rawSql`. */
  targets: Array<{ rawSql?: string }>;
}

interface DashboardResponse {
  dashboard: { panels: Panel[] };
}

interface QueryResponse {
  /** Keyed by the `refId` of each query. */
  results: {
    A: {
      error?: string;
      frames?: Array<{ schema: { fields: Array<{ name: string }> }; data: { values: unknown[][] } }>;
    };
  };
}

interface RulesResponse {
  data: { groups: Array<{ rules: Array<{ health: string }> }> };
}

const env = { ...process.env, ...Object.fromEntries(SECRET_VARIABLE_NAMES.map((name) => [name, randomUUID()])) };

function runCommand(executable: string, args: string[]): void {
  execFileSync(executable, args, { cwd: join(import.meta.dirname, '..'), env, stdio: 'inherit' });
}

function runCompose(...args: string[]): void {
  runCommand('docker', ['compose', '--project-name', 'advisorscope-smoke', '--file', 'deploy/compose.yaml', ...args]);
}

/** Sends a GET request to Grafana's HTTP API, or a POST request if there is a `body`. */
async function callGrafanaApi<ResponseBody>(path: string, body?: object): Promise<ResponseBody> {
  const headers = {
    authorization: `Basic ${btoa(`admin:${env.GRAFANA_ADMIN_PASSWORD}`)}`,
    'content-type': 'application/json',
  };
  const response = await fetch(`${GRAFANA_URL}/api/${path}`, {
    method: body ? 'POST' : 'GET',
    headers,
    body: JSON.stringify(body),
  });
  const text = await response.text();
  assert(response.ok, `${path}: ${text}`);
  return JSON.parse(text) as ResponseBody;
}

/** Runs a panel's query through Grafana, and returns the first value of the column `columnName`. */
async function queryPanel({ title, targets: [target] }: Panel, columnName?: string): Promise<unknown> {
  // Grafana expands dashboard variables in the browser, so this test must do it. The plugin expands the time macros.
  const rawSql = expandVariables(target!.rawSql!, { baseline: ['opus'], conversation: [''], call: [''] });
  const query = {
    ...target,
    rawSql,
    datasource: { type: CLICKHOUSE_PLUGIN_ID, uid: DATASOURCE_UID },
    intervalMs: HOUR_MS,
  };
  const response = await callGrafanaApi<QueryResponse>('ds/query', { from: 'now-1d', to: 'now', queries: [query] });
  const result = response.results.A;
  assert(!result.error, `${title}: ${result.error}`);
  const frame = result.frames?.[0];
  return frame?.data.values[frame.schema.fields.findIndex(({ name }) => name === columnName)]?.[0];
}

/** Retries `assertion` until it passes. After `MAX_RETRIES` retries, throws its last error. */
async function waitUntil(assertion: () => Promise<void>): Promise<void> {
  for (let retryCount = 0; retryCount < MAX_RETRIES; retryCount++) {
    try {
      await assertion();
      return;
    } catch {
      await sleep(RETRY_DELAY_MS);
    }
  }
  await assertion();
}

async function checkDashboard(uid: string): Promise<void> {
  const { dashboard } = await callGrafanaApi<DashboardResponse>(`dashboards/uid/${uid}`);
  const panels = dashboard.panels.filter((panel) => panel.targets[0]!.rawSql);
  const spendPanel = panels.find((panel) => panel.targets[0]!.rawSql!.includes(SPEND_COLUMN));
  if (spendPanel) {
    await waitUntil(async () => assert.equal(await queryPanel(spendPanel, SPEND_COLUMN), EXPECTED_COST_USD));
  }
  for (const panel of panels) await queryPanel(panel);
  console.log(`${uid}: ${panels.length} queries ran`);
}

async function assertAlertRulesHealthy(): Promise<void> {
  const { data } = await callGrafanaApi<RulesResponse>('prometheus/grafana/api/v1/rules');
  const rules = data.groups.flatMap((group) => group.rules);
  const healthyRules = rules.filter((rule) => ['ok', 'nodata'].includes(rule.health));
  assert.equal(healthyRules.length, ALERT_RULES.length, JSON.stringify(data));
}

try {
  runCompose('up', '--build', '--wait');
  const importArgs = ['import', 'examples/response.json', '--date', '1h', '--force', '--url', COLLECTOR_URL];
  runCommand('node', ['dist/main.js', ...importArgs]);
  for (const { uid } of buildDashboards()) await checkDashboard(uid!);
  await waitUntil(assertAlertRulesHealthy);
  console.log(`${ALERT_RULES.length} alert rules ran`);
} catch (error) {
  runCompose('logs', '--tail', '100');
  throw error;
} finally {
  runCompose('down', '--volumes');
}
