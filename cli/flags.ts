import type { ReportRequest } from '../analysis/report/report';
import { mapFilterNames } from '../collector/store/dimensions';
import type { QueryParameters } from './backend/backend';

/** The parsed options that select and configure a store. Commander derives each property name from its flag. */
export interface StoreFlags {
  data?: string;
  clickhouse?: string;
  clickhousePassword?: string;
  clickhouseCa?: string;
  clickhouseCluster?: string;
  config?: string;
}

/** The parsed options of a command that can use either a store or, with `url`, a running collector. */
export interface BackendFlags extends StoreFlags {
  url?: string;
  token?: string;
}

export interface KafkaFlags {
  /** Comma-separated broker addresses. */
  kafka?: string;
  kafkaTopic: string;
  kafkaGroup: string;
  kafkaTls?: boolean;
  kafkaCa?: string;
  kafkaCert?: string;
  kafkaKey?: string;
  kafkaSasl?: 'plain' | 'scram-sha-256' | 'scram-sha-512';
  kafkaUsername?: string;
  kafkaPassword?: string;
  /** The maximum size of an HTTP request body or a Kafka message, in MiB. */
  maxBody: number;
}

/** The parsed options of the commands that run an API query and print its result. */
export interface QueryFlags extends BackendFlags, ReportRequest {
  json?: boolean;
  csv?: boolean;
  /** `true` when --compare has no arguments. */
  compare?: string[] | true;
}

const BYTES_PER_MIB = 1024 * 1024;

export function getMaxBodyBytes(flags: KafkaFlags): number {
  return flags.maxBody * BYTES_PER_MIB;
}

export function pickFilterParameters(flags: QueryFlags): QueryParameters {
  const { from, to, timezone, baseline, where } = flags;
  return { from, to, timezone, baseline, ...mapFilterNames((name) => flags[name]), where };
}
