/* The `Engine` for a ClickHouse server, a replicated cluster or ClickHouse Cloud, over HTTP. */
import { Readable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import {
  ClickHouseError,
  ClickHouseLogLevel,
  createClient,
  type ClickHouseClient,
  type ClickHouseSettings,
} from '@clickhouse/client';
import { getErrorMessage, UserError } from '../../../common/errors';
import {
  buildClusterClause,
  buildInsertSettings,
  ENGINE_SETTINGS,
  parseDatabaseName,
  type Engine,
  type QueryResult,
} from './engine';
import { validateUserQuery } from './query-guard';
import { createIntegerDecoder } from './quoted-integers';

const REQUEST_TIMEOUT_MS = 120_000;
/** For ALTER statements, which wait until their mutation has rewritten the parts, for exports and for users' queries. */
const LONG_REQUEST_TIMEOUT_MS = 3_600_000;
const MIN_SERVER_VERSION = { major: 25, minor: 8 };
/** ClickHouse error types that a retry cannot fix. */
const PERMANENT_ERROR_TYPES = new Set(
  `AUTHENTICATION_FAILED REQUIRED_PASSWORD WRONG_PASSWORD UNKNOWN_USER IP_ADDRESS_NOT_ALLOWED ACCESS_DENIED READONLY
  SETTING_CONSTRAINT_VIOLATION UNKNOWN_SETTING UNKNOWN_FUNCTION SYNTAX_ERROR SUPPORT_IS_DISABLED QUERY_IS_PROHIBITED
  CLUSTER_DOESNT_EXIST NO_ELEMENTS_IN_CONFIG NO_ZOOKEEPER`.split(/\s+/),
);

/** DDL does not wait for a replica that is down, which applies the statement when it restarts. */
const ON_CLUSTER_SETTINGS: ClickHouseSettings = {
  // In seconds. Like `insert_quorum_timeout`, it is shorter than REQUEST_TIMEOUT_MS.
  distributed_ddl_task_timeout: '60',
  distributed_ddl_output_mode: 'none_only_active' as ClickHouseSettings['distributed_ddl_output_mode'],
};
const REPLICATED_TABLE_SETTINGS: ClickHouseSettings = { insert_quorum: 'auto', insert_quorum_timeout: 60_000 };
/** For ClickHouse Cloud's SharedMergeTree. Every insert has a quorum there, but a read may be stale without this. */
const SHARED_TABLE_SETTINGS: ClickHouseSettings = { select_sequential_consistency: '1' };
/** By the user's `readonly` setting: at 1 the user can change no setting, and at 2 every setting but that one. */
const READ_ONLY_SETTINGS: Record<number, ClickHouseSettings> = {
  0: { cancel_http_readonly_queries_on_client_close: 1, readonly: '1' },
  2: { cancel_http_readonly_queries_on_client_close: 1 },
};

export interface ClickHouseServerOptions {
  /** `http[s]://[user:password@]host:port[/database]` */
  url: string;
  password?: string;
  caCertificate?: Buffer;
  cluster?: string;
}

/** The result row of the handshake query. */
interface ServerInfo {
  version: string;
  /** The user's `readonly` setting. At 1, the user cannot change settings either. */
  readonly: number;
  /** 1 if the database exists. */
  exists: number;
  /** 1 on ClickHouse Cloud. */
  cloud: number;
  /** The table engines that the database uses. */
  engines: string[];
}

/** Connects to a server, checks its version, and creates the database if it does not exist. */
export async function openServerEngine(options: ClickHouseServerOptions): Promise<Engine> {
  const url = new URL(options.url);
  const database = parseDatabaseName(options.url);
  const createServerClient = (
    currentDatabase?: string,
    settings?: ClickHouseSettings,
    timeoutMs = REQUEST_TIMEOUT_MS,
  ): ClickHouseClient =>
    createClient({
      url: url.origin,
      username: decodeURIComponent(url.username) || 'default',
      password: options.password ?? decodeURIComponent(url.password),
      database: currentDatabase,
      tls: options.caCertificate && { ca_cert: options.caCertificate },
      request_timeout: timeoutMs,
      clickhouse_settings: { ...settings, wait_end_of_query: 1 },
      log: { level: ClickHouseLogLevel.OFF },
    });
  const throwServerError = (error: unknown): never => {
    throw wrapServerError(error, url.origin);
  };

  const handshakeClient = createServerClient();
  const serverInfo = await runHandshake(handshakeClient, database, options.cluster)
    .catch(throwServerError)
    .finally(() => handshakeClient.close());

  const settings = chooseSettings(serverInfo, options.cluster);
  const client = createServerClient(database, settings);
  const longTimeoutClient = createServerClient(database, settings, LONG_REQUEST_TIMEOUT_MS);
  const streamReadOnly = async (query: string, format: string, signal?: AbortSignal): Promise<Readable> => {
    const { stream } = await longTimeoutClient.exec({
      query,
      abort_signal: signal,
      clickhouse_settings: { default_format: format as 'JSON', ...READ_ONLY_SETTINGS[serverInfo.readonly] },
    });
    return stream;
  };
  return {
    isEmbedded: false,
    query: <T>(query: string) => queryJson<T>(client, query).catch(throwServerError),
    queryBytes: (query, format) => streamReadOnly(query, format).then(buffer).catch(throwServerError),
    streamUserQuery: (sql, format, signal) =>
      validateUserQuery(sql, (query, textFormat) => streamReadOnly(query, textFormat, signal).then(text))
        .then((statement) => streamReadOnly(statement, format, signal))
        .catch(throwServerError),
    async execute(query) {
      const commandClient = query.startsWith('ALTER') ? longTimeoutClient : client;
      await commandClient.command({ query }).catch(throwServerError);
    },
    async insert({ table, columns, format }, rows) {
      const query = `INSERT INTO ${table} (${columns.join(', ')}) ${buildInsertSettings()} FORMAT ${format}`;
      const values = Readable.from([rows], { objectMode: false });
      await client.exec({ query, values }).then(readResponseBody).catch(throwServerError);
    },
    purge: async () => {},
    async close() {
      await Promise.all([client.close(), longTimeoutClient.close()]);
    },
  };
}

async function runHandshake(client: ClickHouseClient, database: string, cluster?: string): Promise<ServerInfo> {
  const { data } = await queryJson<ServerInfo>(
    client,
    `SELECT version() AS version, toUInt8(getSetting('readonly')) AS readonly,
        (SELECT toUInt8(count()) FROM system.databases WHERE name = '${database}') AS exists,
        (SELECT toUInt8(count()) FROM system.settings WHERE name = 'cloud_mode' AND value = '1') AS cloud,
        (SELECT groupUniqArray(engine) FROM system.tables WHERE database = '${database}') AS engines`,
  );
  const serverInfo = data[0]!;
  requireSupportedVersion(serverInfo.version);
  if (!serverInfo.exists) {
    const query = `CREATE DATABASE IF NOT EXISTS ${database}${buildClusterClause(cluster)}`;
    await client.command({ query, clickhouse_settings: cluster ? ON_CLUSTER_SETTINGS : {} });
  }
  return serverInfo;
}

function requireSupportedVersion(version: string): void {
  const [major = 0, minor = 0] = version.split('.').map(Number);
  const { major: minMajor, minor: minMinor } = MIN_SERVER_VERSION;
  if (major < minMajor || (major === minMajor && minor < minMinor)) {
    throw new UserError(`version ${version} is too old. advisorscope needs ${minMajor}.${minMinor} or later.`);
  }
}

function chooseSettings({ readonly, cloud, engines }: ServerInfo, cluster?: string): ClickHouseSettings {
  if (readonly === 1) return {};
  const hasEngineFamily = (prefix: string): boolean => engines.some((engine) => engine.startsWith(prefix));
  // An empty database on a cluster is about to get replicated tables.
  const isReplicated = hasEngineFamily('Replicated') || (Boolean(cluster) && engines.length === 0);
  const isShared = hasEngineFamily('Shared') || Boolean(cloud);
  return {
    ...ENGINE_SETTINGS,
    ...(cluster && ON_CLUSTER_SETTINGS),
    ...(isReplicated && REPLICATED_TABLE_SETTINGS),
    ...(isShared && SHARED_TABLE_SETTINGS),
  };
}

/**
 * Returns a `UserError` if a retry cannot fix `error`, and a plain `Error` otherwise.
 *
 * @param origin Identifies the server in the message. Unlike the full URL, it contains no credentials.
 */
function wrapServerError(error: unknown, origin: string): Error {
  const typeSuffix = error instanceof ClickHouseError ? ` (${error.type})` : '';
  const message = `ClickHouse at ${origin}: ${getErrorMessage(error)}${typeSuffix}`;
  const isPermanent =
    error instanceof ClickHouseError ? PERMANENT_ERROR_TYPES.has(error.type ?? '') : /certificate/.test(message);
  return isPermanent || error instanceof UserError ? new UserError(message) : new Error(message);
}

async function queryJson<T>(client: ClickHouseClient, query: string): Promise<QueryResult<T>> {
  const resultSet = await client.query({ query, format: 'JSON' });
  const result = (await resultSet.json()) as QueryResult;
  for (const { name, type } of result.meta) {
    const decode = createIntegerDecoder(type);
    for (const row of result.data) row[name] = decode(row[name]);
  }
  return result as QueryResult<T>;
}

function readResponseBody({ stream }: { stream: Readable }): Promise<Buffer> {
  return buffer(stream);
}
