import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { Option, type Command } from 'commander';
import { CHANNEL_KINDS, type Channel } from '../../analysis/alerts/channels';
import { UserError } from '../../common/errors';
import { isLoopback } from '../../common/network';
import type { AccessTokens } from '../../server/authentication';
import { loadOptionalConfig } from '../../server/config';
import type { CollectorRole } from '../../server/kafka-roles';
import { createShutdownSignal } from '../../server/lifecycle';
import { runServer } from '../../server/server';
import type { ServerStoreOptions } from '../../server/store-manager';
import type { PriceSource } from '../../server/store-setup';
import { createIntegerParser } from '../argument-parsers';
import { registerCollectorJournals } from '../backend/journals';
import { getStoreName, openStore } from '../backend/store';
import { parseHttpUrl, parseKafkaFlags, parsePublicUrl } from '../connection-flags';
import { getMaxBodyBytes, type KafkaFlags, type StoreFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { createChannelOptions, createKafkaOptions, createPortOption, createStoreOptions } from '../shared-options';

const DEFAULT_PORT = 4318;
const MAX_RETENTION_DAYS = 36_500;
const DEFAULT_ALERT_INTERVAL_SECONDS = 60;
const MAX_ALERT_INTERVAL_SECONDS = 86_400;

/** The URL of each notification channel, from --webhook, --slack and --alertmanager. */
type ChannelFlags = Partial<Record<Channel['kind'], string>>;

interface ServeFlags extends StoreFlags, KafkaFlags, AccessTokens, ChannelFlags {
  host: string;
  port: number;
  role: CollectorRole;
  demo?: boolean;
  retentionDays?: number;
  grafanaPassword?: string;
  /** In seconds. */
  alertInterval: number;
  publicUrl?: string;
}

export function defineCommand(command: Command): void {
  addOptions(
    command.description('receive spans, and serve dashboards, the report API and alerts'),
    new Option('--demo', 'simulate five agents in a temporary store; needs no API key'),
    createPortOption(DEFAULT_PORT),
    new Option('--host <address>', 'address to listen on; a non-loopback address requires --token').default(
      '127.0.0.1',
    ),
    new Option('--token <token>', 'bearer token for sending and reading'),
    new Option('--read-token <token>', 'a separate token for reading'),
    new Option('--admin-token <token>', 'a separate token that also allows corrections (import --force)'),
    ...createStoreOptions(),
    new Option('--retention-days <days>', 'delete data older than this (default: keep everything)').argParser(
      createIntegerParser(1, MAX_RETENTION_DAYS),
    ),
    new Option('--grafana-password <password>', 'create a read-only ClickHouse user for Grafana, with this password'),
    ...createChannelOptions(),
    new Option('--alert-interval <seconds>', 'how often to evaluate alerts for notifications')
      .argParser(createIntegerParser(1, MAX_ALERT_INTERVAL_SECONDS))
      .default(DEFAULT_ALERT_INTERVAL_SECONDS),
    new Option('--role <role>', 'with Kafka: a receiver produces to the topic, a consumer reads it, and all does both')
      .choices(['all', 'receiver', 'consumer'])
      .default('all'),
    ...createKafkaOptions(),
  ).action(withExitCode(runServeCommand));
}

async function runServeCommand(flags: ServeFlags): Promise<void> {
  validateFlags(flags);
  if (!flags.demo) return runCollector(flags);
  const dataDirectory = await mkdtemp(join(tmpdir(), 'advisorscope-demo-'));
  try {
    await runCollector({ ...flags, data: dataDirectory });
  } finally {
    await rm(dataDirectory, { recursive: true, force: true });
  }
}

/** Rejects combinations of flags that are insecure or contradictory. */
function validateFlags(flags: ServeFlags): void {
  if (!isLoopback(flags.host) && !flags.token) {
    throw new UserError(`Listening on ${flags.host} needs a token. Set ADVISORSCOPE_TOKEN.`);
  }
  if ((flags.readToken || flags.adminToken) && !flags.token) {
    const flagName = flags.readToken ? '--read-token' : '--admin-token';
    throw new UserError(`${flagName} needs --token too. Otherwise anyone could send spans.`);
  }
  if (flags.role !== 'all' && !flags.kafka) throw new UserError(`--role ${flags.role} needs --kafka.`);
  if (flags.grafanaPassword && !flags.clickhouse && flags.role !== 'receiver') {
    throw new UserError('--grafana-password needs --clickhouse: Grafana cannot read the embedded store.');
  }
  if (flags.demo && (flags.clickhouse || flags.kafka)) {
    throw new UserError('--demo uses a temporary store, and cannot be combined with --clickhouse or --kafka.');
  }
}

async function runCollector(flags: ServeFlags): Promise<void> {
  const shutdownSignal = createShutdownSignal();
  const config = await loadOptionalConfig(flags);
  await runServer({
    host: flags.host,
    port: flags.port,
    accessTokens: { token: flags.token, readToken: flags.readToken, adminToken: flags.adminToken },
    role: flags.role,
    kafka: flags.kafka ? parseKafkaFlags(flags) : undefined,
    store: flags.role === 'receiver' ? undefined : parseStoreFlags(flags),
    maxBodyBytes: getMaxBodyBytes(flags),
    configPath: flags.config,
    config,
    isDemo: Boolean(flags.demo),
    shutdownSignal,
    listJournalKeys: (url, store) => registerCollectorJournals(flags, url, store),
    onListening: (url, priceSource) => printBanner(flags, url, priceSource),
  });
}

function parseStoreFlags(flags: ServeFlags): ServerStoreOptions {
  const { clickhouse: clickhouseUrl, grafanaPassword: password, clickhouseCluster: cluster } = flags;
  return {
    publicUrl: parsePublicUrl(flags),
    channels: parseChannelFlags(flags),
    name: getStoreName(flags),
    isClickHouseServer: clickhouseUrl !== undefined,
    connect: () => openStore(flags, { isWriter: true }),
    retentionDays: flags.retentionDays,
    grafanaUser: clickhouseUrl && password ? { clickhouseUrl, password, cluster } : undefined,
  };
}

function parseChannelFlags(flags: ServeFlags): Channel[] {
  const channels: Channel[] = [];
  for (const kind of CHANNEL_KINDS) {
    const url = flags[kind];
    if (url) channels.push({ kind, url: parseHttpUrl(url, `--${kind}`).href, intervalMs: flags.alertInterval * 1000 });
  }
  return channels;
}

function printBanner(flags: ServeFlags, url: string, priceSource: PriceSource | undefined): void {
  const hasStore = flags.role !== 'receiver';
  const lines = [`advisorscope is listening on ${url}`];
  if (hasStore) lines.push(`  Dashboards  ${url}/`);
  if (flags.role !== 'consumer') lines.push(`  OTLP/HTTP   ${url}/v1/traces`);
  if (flags.kafka) {
    const roleName = flags.role === 'all' ? 'receiver and consumer' : flags.role;
    lines.push(`  Kafka       ${flags.kafka}, topic ${flags.kafkaTopic}, as ${roleName}`);
  }
  if (hasStore) lines.push(`  Store       ${flags.demo ? 'simulated data, removed on exit' : getStoreName(flags)}`);
  if (priceSource) lines.push(`  Prices      ${describePriceSource(priceSource, flags.config)}`);
  if (flags.demo) {
    const scriptPath = relative('.', process.argv[1]!);
    lines.push(`  Try         node ${scriptPath} report --url ${url}    (or advise, or check)`);
  }
  console.log(lines.join('\n'));
}

function describePriceSource({ asOf, hasOverrides }: PriceSource, configPath: string | undefined): string {
  if (!hasOverrides) return `as listed on ${asOf}`;
  return `as listed on ${asOf}, with overrides from ${configPath ?? 'the config file last applied to the store'}`;
}
