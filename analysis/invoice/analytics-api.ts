/** Fetches billing data from Anthropic's Usage and Cost Analytics API. */
import Anthropic from '@anthropic-ai/sdk';
import { normalizeModelId } from '../../collector/pricing/model-ids';
import type { TokenKind } from '../../collector/pricing/token-kinds';
import { splitIntoChunks } from '../../common/collections';
import { getErrorMessage, UserError } from '../../common/errors';
import { DAY_MS, toIsoDate } from '../../common/time';
import { listCompleteDays, type InvoiceFilter } from './days';
import { toFeeName, WEB_SEARCH, type Invoice, type InvoiceRow } from './invoice';

const DEFAULT_RANGE_DAYS = 30;
const MAX_RETRIES = 6;
const MAX_ERROR_MESSAGE_LENGTH = 300;
const CENTS_PER_USD = 100;

// Limits of the API.
const MAX_DAYS_PER_REQUEST = 31;
const MAX_ROWS_PER_PAGE = 1000;
const MAX_HISTORY_DAYS = 455;
const MIN_START_TIME_MS = Date.UTC(2026, 0, 1);

/** Maps the cost report's `token_type` to a token kind. */
const TOKEN_KIND_BY_TYPE: Record<string, TokenKind> = {
  uncached_input_tokens: 'input',
  cache_read_input_tokens: 'cache_read',
  'cache_creation.ephemeral_5m_input_tokens': 'cache_write_5m',
  'cache_creation.ephemeral_1h_input_tokens': 'cache_write_1h',
  output_tokens: 'output',
};

type CostItem = Anthropic.Beta.Organization.Analytics.BetaAnalyticsCostItem;
type UsageItem = Anthropic.Beta.Organization.Analytics.BetaAnalyticsUsageItem;

/** The request parameters that restrict a report to workspaces or API keys. */
interface IdFilter {
  workspace_ids?: string[];
  api_key_ids?: string[];
}

interface ReportPage<Item> {
  data: Item[];
  data_refreshed_at: string | null;
  iterPages(): AsyncIterable<ReportPage<Item>>;
}

interface Report {
  rows: InvoiceRow[];
  /** The earliest `data_refreshed_at` of the report's pages, and at most the current time. Later data is incomplete. */
  refreshedAtMs: number;
}

/**
 * Fetches the cost and usage reports. The returned `days` exclude the days whose data is not final.
 *
 * @throws UserError if the admin key is missing, a name in `filter` is unknown, or a request fails.
 */
export async function fetchInvoiceFromApi(filter: InvoiceFilter, nowMs: number): Promise<Invoice> {
  const client = createAdminClient();
  const toMs = Math.min(filter.to ?? nowMs, nowMs);
  const requestedFromMs = filter.from ?? toMs - DEFAULT_RANGE_DAYS * DAY_MS;
  const earliestAvailableMs = Math.max(MIN_START_TIME_MS, nowMs - MAX_HISTORY_DAYS * DAY_MS);
  const notes: string[] = [];
  if (requestedFromMs < earliestAvailableMs) {
    notes.push(`The API has no data before ${toIsoDate(earliestAvailableMs)}.`);
  }

  try {
    const idFilter = await resolveIdFilter(client, filter);
    const requestedDays = listCompleteDays(Math.max(requestedFromMs, earliestAvailableMs), toMs);
    const reports: Report[] = [];
    const finalDays: string[] = [];
    for (const days of splitIntoChunks(requestedDays, MAX_DAYS_PER_REQUEST)) {
      const report = await fetchCostAndUsage(client, idFilter, days, nowMs);
      reports.push(report);
      finalDays.push(...days.filter((day) => Date.parse(day) + DAY_MS <= report.refreshedAtMs));
    }
    if (finalDays.length < requestedDays.length || toMs === nowMs) {
      const firstExcludedDay = requestedDays.find((day) => !finalDays.includes(day)) ?? toIsoDate(nowMs);
      notes.push(`Excluded ${firstExcludedDay} and later: Anthropic's data for that day is not final.`);
    }
    return { rows: reports.flatMap((report) => report.rows), days: finalDays, notes };
  } catch (error) {
    if (error instanceof UserError) throw error;
    const reason = getErrorMessage(error).slice(0, MAX_ERROR_MESSAGE_LENGTH);
    throw new UserError(`Cannot read from the Analytics API: ${reason}`);
  }
}

function createAdminClient(): Anthropic {
  const apiKey = process.env.ANTHROPIC_ADMIN_KEY || process.env.ANTHROPIC_ADMIN_API_KEY;
  if (!apiKey) throw new UserError('--api requires an admin key in the environment variable ANTHROPIC_ADMIN_KEY.');
  return new Anthropic({ apiKey, authToken: null, maxRetries: MAX_RETRIES, openTelemetry: false, logLevel: 'off' });
}

/** The command-line options accept the names that the Console shows, whereas the API accepts only IDs. */
async function resolveIdFilter(client: Anthropic, { workspace, apiKeyName }: InvoiceFilter): Promise<IdFilter> {
  const { workspaces, apiKeys } = client.beta.organization;
  const idFilter: IdFilter = {};
  if (workspace) {
    idFilter.workspace_ids = await findResourceIds('workspace', workspace, workspaces.list({ include_archived: true }));
  }
  if (apiKeyName) {
    idFilter.api_key_ids = await findResourceIds('API key', apiKeyName, apiKeys.list());
  }
  return idFilter;
}

/** @throws UserError if no element of `resources` matches `nameOrId`. */
async function findResourceIds(
  resourceType: string,
  nameOrId: string,
  resources: AsyncIterable<{ id: string; name: string }>,
): Promise<string[]> {
  const ids: string[] = [];
  for await (const { id, name } of resources) {
    if (name === nameOrId || id === nameOrId) ids.push(id);
  }
  if (ids.length === 0) throw new UserError(`The organization has no ${resourceType} named "${nameOrId}".`);
  return ids;
}

/** @param days Consecutive UTC dates, at most `MAX_DAYS_PER_REQUEST`. */
async function fetchCostAndUsage(
  client: Anthropic,
  idFilter: IdFilter,
  days: string[],
  nowMs: number,
): Promise<Report> {
  const parameters = {
    ...idFilter,
    starting_at: new Date(days[0]!).toISOString(),
    ending_at: new Date(Date.parse(days.at(-1)!) + DAY_MS).toISOString(),
    time_bucket_width: '1d' as const,
    limit: MAX_ROWS_PER_PAGE,
  };
  const { cost, usage } = client.beta.organization.analytics;
  const firstCostPage = await cost.list({ ...parameters, group_by: ['model', 'cost_type', 'token_type'] });
  const costReport = await readAllPages(firstCostPage, parseCostItem, nowMs);
  const firstUsagePage = await usage.list({ ...parameters, group_by: ['model'] });
  const usageReport = await readAllPages(firstUsagePage, parseUsageItem, nowMs);
  return {
    rows: [...costReport.rows, ...usageReport.rows],
    refreshedAtMs: Math.min(costReport.refreshedAtMs, usageReport.refreshedAtMs),
  };
}

async function readAllPages<Item>(
  firstPage: ReportPage<Item>,
  parseItem: (item: Item) => InvoiceRow[],
  nowMs: number,
): Promise<Report> {
  const rows: InvoiceRow[] = [];
  let refreshedAtMs = nowMs;
  for await (const page of firstPage.iterPages()) {
    refreshedAtMs = Math.min(refreshedAtMs, Date.parse(page.data_refreshed_at ?? '') || nowMs);
    for (const item of page.data) rows.push(...parseItem(item));
  }
  return { rows, refreshedAtMs };
}

function getItemDay(item: CostItem | UsageItem): string {
  return item.starting_at.slice(0, 'YYYY-MM-DD'.length);
}

function parseCostItem(item: CostItem): InvoiceRow[] {
  const { group, cost } = item;
  // The amounts are decimal strings in cents, and may have a fractional part.
  const commonFields = {
    day: getItemDay(item),
    costUsd: Number(cost.amount) / CENTS_PER_USD,
    listCostUsd: Number(cost.list_amount) / CENTS_PER_USD,
  };
  if (!Number.isFinite(commonFields.costUsd)) throw new Error(`cost.amount for ${commonFields.day} is not a number`);
  const kind = TOKEN_KIND_BY_TYPE[group.token_type ?? ''];
  if (kind) return [{ ...commonFields, kind, model: normalizeModelId(group.model ?? 'unknown') }];
  return [{ ...commonFields, kind: 'fee', model: toFeeName(group.cost_type ?? 'other') }];
}

/** Returns one row per token kind, and one row for web searches. */
function parseUsageItem(item: UsageItem): InvoiceRow[] {
  const { group, usage } = item;
  const day = getItemDay(item);
  const model = normalizeModelId(group.model ?? 'unknown');
  return [
    { day, model, kind: 'input', quantity: usage.uncached_input_tokens },
    { day, model, kind: 'cache_read', quantity: usage.cache_read_input_tokens },
    { day, model, kind: 'cache_write_5m', quantity: usage.cache_creation.ephemeral_5m_input_tokens },
    { day, model, kind: 'cache_write_1h', quantity: usage.cache_creation.ephemeral_1h_input_tokens },
    { day, model, kind: 'output', quantity: usage.output_tokens },
    { day, model: WEB_SEARCH, kind: 'fee', quantity: usage.server_tool_use?.web_search_requests ?? 0 },
  ];
}
