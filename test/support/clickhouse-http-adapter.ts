/*
 * Serves the subset of the ClickHouse HTTP interface that real clients need, backed by chdb. For tests only.
 *
 * Usage: clickhouse-http-adapter.ts DATA_DIRECTORY PORT [PASSWORD [KEY_FILE CERT_FILE]]
 *
 * The user `reader` has `readonly = 1`, and so cannot change settings.
 *
 * Environment variables:
 * - ADAPTER_DEDUPLICATE_INSERTS: new tables deduplicate repeated inserts, as replicated tables do.
 * - ADAPTER_COMPATIBILITY: the `compatibility` setting of every user's profile.
 * - ADAPTER_SIMULATE_REPLICA_LAG: after a request to `/?lag=true`, a random subset of statements reads from a simulated lagging replica,
 *   until a request to `/?lag=false`. The replica is current when the lag starts. Both respond with the number of statements that have read from that replica.
 */
import { readFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { buffer } from 'node:stream/consumers';
import chdb from 'chdb';
import { insertRows } from '../../collector/store/engine/embedded';
import { SeededRandom } from '../../demo/random';
import { encodeNativeBlock } from './native-block';

// Stored name: `identities` is the call ID index.

type Session = InstanceType<typeof chdb.Session>;

/** Every other URL parameter is a ClickHouse setting. */
const NON_SETTING_PARAMETERS = [
  'query',
  'query_id',
  'database',
  'user',
  'default_format',
  'client_protocol_version',
  'wait_end_of_query',
];
const INSERT_STATEMENT = /^INSERT INTO (?<table>\S+) \((?<columns>.*)\)\s+(?:SETTINGS .*)?FORMAT (?<format>\w+)$/s;
const AUTHENTICATION_ERROR = 'Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)';

const LAGGING_TABLES = ['step_log', 'identities', 'rollups'];
/** The probability that the lagging replica synchronizes before a statement. */
const REPLICA_SYNC_PROBABILITY = 0.12;
/** The probability that a statement is routed to the lagging replica. */
const STALE_READ_PROBABILITY = 0.35;
const NO_TABLE_FILTERS = '{}';

const [dataDirectory, port, password, keyFile, certFile] = process.argv.slice(2);

/** Pools of idle sessions, keyed by their database and settings. */
const sessionPools = new Map<string, Session[]>();

const replicaLag = {
  isEnabled: false,
  staleStatementCount: 0,
  /** The `additional_table_filters` value that hides the parts written since the replica last synchronized. */
  tableFilters: NO_TABLE_FILTERS,
  random: new SeededRandom('lag'),
};

function createSession(parameters: URLSearchParams) {
  const session = new chdb.Session(dataDirectory);
  if (process.env.ADAPTER_COMPATIBILITY) session.query(`SET compatibility = '${process.env.ADAPTER_COMPATIBILITY}'`);
  if (parameters.get('user') === 'reader') session.query('SET readonly = 1');
  for (const [name, value] of parameters) {
    if (!NON_SETTING_PARAMETERS.includes(name)) session.query(`SET ${name} = '${value}'`);
  }
  if (parameters.has('database')) session.query(`USE ${parameters.get('database')}`);
  return session;
}

function getSessionPool(parameters: URLSearchParams) {
  const poolKey = [...parameters].filter(([name]) => !name.startsWith('query')).join();
  if (!sessionPools.has(poolKey)) sessionPools.set(poolKey, []);
  return sessionPools.get(poolKey)!;
}

/** Makes the parts that exist now, and no later parts, visible on the lagging replica. */
function syncLaggingReplica(session: Session) {
  const filters = LAGGING_TABLES.map((table) => {
    session.query(`SYSTEM STOP MERGES ${table}`);
    const maxBlock = session.query(`SELECT max(max_block_number) FROM system.parts WHERE table = '${table}'`, 'CSV');
    return `'${table}': '_block_number <= ${maxBlock.trim()}'`;
  });
  replicaLag.tableFilters = `{${filters.join()}}`;
}

/** Routes the statement `body` of `session` to either the current data or the lagging replica. */
function selectReplica(session: Session, body: Buffer) {
  session.query(`SET additional_table_filters = ${NO_TABLE_FILTERS}`);
  if (/^\s*(ALTER|OPTIMIZE)/.test(String(body.subarray(0, 40)))) {
    // A mutation needs merges, and returns when every replica has caught up with it.
    for (const table of LAGGING_TABLES) session.query(`SYSTEM START MERGES ${table}`);
    replicaLag.tableFilters = NO_TABLE_FILTERS;
    return;
  }
  if (!replicaLag.isEnabled) return;
  if (replicaLag.tableFilters === NO_TABLE_FILTERS || replicaLag.random.nextFloat() < REPLICA_SYNC_PROBABILITY) {
    syncLaggingReplica(session);
  }
  if (replicaLag.random.nextFloat() > STALE_READ_PROBABILITY) return;
  replicaLag.staleStatementCount++;
  session.query(`SET additional_table_filters = ${replicaLag.tableFilters}`);
}

/** Adds a deduplication window to a CREATE TABLE statement. Returns any other `body` unchanged. */
function enableInsertDeduplication(body: Buffer) {
  if (!/^\s*CREATE TABLE/.test(String(body.subarray(0, 40)))) return body;
  return Buffer.from(String(body).replace(/SETTINGS /, 'SETTINGS non_replicated_deduplication_window = 1000, '));
}

/** Reads the X-ClickHouse-User and X-ClickHouse-Key headers, or else HTTP Basic credentials. */
function getCredentials({ headers }: IncomingMessage) {
  const [user, ...passwordParts] = atob(headers.authorization?.slice('Basic '.length) ?? '').split(':');
  return {
    user: String(headers['x-clickhouse-user'] ?? user),
    password: headers['x-clickhouse-key'] ?? passwordParts.join(':'),
  };
}

/**
 * Returns the response body. An INSERT has its statement in the `query` parameter and its rows in `body`.
 * Any other statement is in `body`.
 */
async function executeStatement(session: Session, parameters: URLSearchParams, body: Buffer) {
  const insert = INSERT_STATEMENT.exec(parameters.get('query') ?? '')?.groups;
  if (insert) {
    await insertRows(session, { table: insert.table!, columns: [insert.columns!], format: insert.format as any }, body);
    return Buffer.alloc(0);
  }
  const requestedFormat = parameters.get('default_format') ?? 'JSON';
  const isNativeFormat = requestedFormat === 'Native';
  const result = await session.queryAsync(body.toString(), { format: isNativeFormat ? 'JSON' : requestedFormat });
  const bytes = Buffer.from(result.bytes());
  return isNativeFormat && bytes.length > 0 ? encodeNativeBlock(JSON.parse(String(bytes))) : bytes;
}

async function handleRequest(request: IncomingMessage, response: ServerResponse) {
  const parameters = new URL(request.url!, 'http://localhost').searchParams;
  const rawBody = await buffer(request);
  if (parameters.has('lag')) {
    replicaLag.isEnabled = parameters.get('lag') === 'true';
    replicaLag.tableFilters = NO_TABLE_FILTERS;
    response.end(String(replicaLag.staleStatementCount));
    return;
  }
  const body = process.env.ADAPTER_DEDUPLICATE_INSERTS ? enableInsertDeduplication(rawBody) : rawBody;
  const credentials = getCredentials(request);
  parameters.set('user', credentials.user);
  if (password && credentials.password !== password) {
    response.writeHead(403).end(AUTHENTICATION_ERROR);
    return;
  }
  const sessionPool = getSessionPool(parameters);
  const session = sessionPool.pop() ?? createSession(parameters);
  try {
    if (process.env.ADAPTER_SIMULATE_REPLICA_LAG) selectReplica(session, body);
    response.end(await executeStatement(session, parameters, body));
  } catch (error) {
    response.writeHead(500).end((error as Error).message);
  } finally {
    sessionPool.push(session);
  }
}

function onRequest(request: IncomingMessage, response: ServerResponse) {
  handleRequest(request, response).catch((error) => response.writeHead(500).end(String(error)));
}

const server = keyFile
  ? createTlsServer({ key: readFileSync(keyFile), cert: readFileSync(certFile!) }, onRequest)
  : createServer(onRequest);
server.listen(Number(port), '127.0.0.1', () => console.log('ready'));
