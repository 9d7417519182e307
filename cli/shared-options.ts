import { Option } from 'commander';
import { FILTER_OPTIONS } from '../collector/store/dimensions';
import { appendValue, createIntegerParser, parseIdentifier } from './argument-parsers';

const MAX_PORT = 65_535;
const MAX_CONSULTATION_BUDGET = 1_000_000;
const MAX_BODY_MIB = 64;
const DEFAULT_BODY_MIB = 20;

export function createPortOption(defaultPort: number): Option {
  return new Option('--port <number>', 'port to listen on; 0 selects a free port')
    .argParser(createIntegerParser(0, MAX_PORT))
    .default(defaultPort);
}

export function createConfigOption(): Option {
  return new Option('--config <file>', 'YAML or JSON file of price overrides and alert thresholds');
}

export function createJsonOption(): Option {
  return new Option('--json', 'print JSON');
}

export function createTagOption(): Option {
  return new Option('--tag <key=value>', 'add this tag to every call; repeatable').argParser(appendValue);
}

export function createPublicUrlOption(): Option {
  return new Option('--public-url <url>', 'external URL of the collector, for the links in alerts');
}

/** The options that `run` and `proxy` share. */
export function createProxyOptions(): Option[] {
  return [
    new Option(
      '--upstream <url>',
      'the API to forward to (default: ANTHROPIC_BASE_URL, or else https://api.anthropic.com)',
    ),
    createTagOption(),
    new Option(
      '--max-consultations <number>',
      "reject a conversation's calls after it exceeds this many consultations",
    ).argParser(createIntegerParser(0, MAX_CONSULTATION_BUDGET)),
  ];
}

/** The options that configure alert notification channels. */
export function createChannelOptions(): Option[] {
  return [
    new Option('--webhook <url>', 'post alerts to this URL as JSON when they fire and when they resolve'),
    new Option('--slack <url>', 'post alerts to this Slack incoming webhook'),
    new Option('--alertmanager <url>', 'post alerts to this Prometheus Alertmanager'),
    createPublicUrlOption(),
  ];
}

/** The options that select a store: an embedded data directory or a ClickHouse server. */
export function createConnectionOptions(): Option[] {
  return [
    new Option('--data <dir>', "directory of the embedded store (default: the platform's data directory)"),
    new Option('--clickhouse <url>', 'use a ClickHouse server: http[s]://USER@HOST:PORT[/DATABASE]'),
    new Option('--clickhouse-password <password>', 'ClickHouse password, if not in the URL'),
    new Option('--clickhouse-ca <file>', 'CA certificate to verify the ClickHouse server'),
    new Option('--clickhouse-cluster <name>', 'create replicated tables on this cluster').argParser(parseIdentifier),
  ];
}

/** The options of `StoreFlags`. */
export function createStoreOptions(): Option[] {
  return [...createConnectionOptions(), createConfigOption()];
}

/** The options of `BackendFlags`. */
export function createBackendOptions(): Option[] {
  return [
    ...createStoreOptions(),
    new Option('--url <url>', 'connect to a running collector instead of opening a store'),
    new Option('--token <token>', 'bearer token for the collector at --url'),
  ];
}

/**
 * The options that select which calls a command applies to.
 *
 * @param defaultRange How the help text describes the time range that applies without --from.
 */
export function createFilterOptions(defaultRange: string): Option[] {
  return [
    new Option(
      '--from <time>',
      `start of the time range: a date, a month, an ISO time or a duration before now, such as 7d (default: ${defaultRange})`,
    ),
    new Option('--to <time>', 'end of the time range, in the same formats as --from; a date or a month is inclusive'),
    new Option('--timezone <zone>', 'time zone for day and month boundaries, such as Europe/Berlin (default: UTC)'),
    ...FILTER_OPTIONS.map(({ name, argumentName, envVar }) => {
      const option = new Option(`--${name} <${argumentName}>`, `only this ${name}`);
      return envVar ? option.env(envVar) : option;
    }),
    new Option(
      '--where <key=value>',
      'only calls with this tag; repeatable; an empty value selects calls without the tag',
    ).argParser(appendValue),
  ];
}

/** The filter options, and --baseline: the model that savings are estimated against. */
export function createFilterAndBaselineOptions(defaultRange: string): Option[] {
  return [
    ...createFilterOptions(defaultRange),
    new Option(
      '--baseline <model>',
      'model that savings are estimated against: opus (default), advisor, executor or a model id',
    ),
  ];
}

/** The options of `KafkaFlags`. */
export function createKafkaOptions(): Option[] {
  return [
    new Option('--kafka <brokers>', 'Kafka brokers as HOST:PORT, separated by commas'),
    new Option('--kafka-topic <name>', 'Kafka topic for OTLP spans').argParser(parseIdentifier).default('otlp_spans'),
    new Option('--kafka-group <name>', 'Kafka consumer group').default('advisorscope'),
    new Option('--kafka-tls', 'connect to Kafka with TLS'),
    new Option('--kafka-ca <file>', 'CA certificate to verify the brokers; implies --kafka-tls'),
    new Option('--kafka-cert <file>', 'client certificate; implies --kafka-tls'),
    new Option('--kafka-key <file>', 'private key of the client certificate'),
    new Option('--kafka-sasl <mechanism>', 'SASL mechanism').choices(['plain', 'scram-sha-256', 'scram-sha-512']),
    new Option('--kafka-username <name>', 'SASL user'),
    new Option('--kafka-password <password>', 'SASL password'),
    new Option('--max-body <MiB>', 'maximum size of a request or Kafka message, before and after decompression')
      .argParser(createIntegerParser(1, MAX_BODY_MIB))
      .default(DEFAULT_BODY_MIB),
  ];
}
