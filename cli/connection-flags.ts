import { readFileSync } from 'node:fs';
import type { KafkaOptions } from '../collector/kafka/client';
import { getErrorMessage, UserError } from '../common/errors';
import type { KafkaFlags } from './flags';

/**
 * Parses an http or https URL. The error message omits `text`, which may contain a password.
 *
 * @param parameterName The flag or environment variable that `text` came from.
 */
export function parseHttpUrl(text: string, parameterName: string): URL {
  const url = URL.parse(text);
  if (!url || !['http:', 'https:'].includes(url.protocol)) {
    throw new UserError(`${parameterName} must be a URL that starts with http:// or https://.`);
  }
  return url;
}

/** Returns --public-url without its credentials, query and trailing slash, since every alert links to it. */
export function parsePublicUrl({ publicUrl }: { publicUrl?: string }): string | undefined {
  if (!publicUrl) return undefined;
  const { origin, pathname } = parseHttpUrl(publicUrl, '--public-url');
  return origin + pathname.replace(/\/+$/, '');
}

/** Reads a certificate or private key file. Returns undefined if `path` is undefined. */
export function readCertificate(path: string | undefined): Buffer | undefined {
  if (path === undefined) return undefined;
  try {
    return readFileSync(path);
  } catch (error) {
    throw new UserError(`Cannot read the certificate: ${getErrorMessage(error)}`);
  }
}

/** Validates the Kafka flags and reads the TLS files that they name. Errors omit values, which may be credentials. */
export function parseKafkaFlags(flags: KafkaFlags): KafkaOptions {
  const brokers = (flags.kafka ?? '').split(',').map((broker) => broker.trim());
  if (!brokers.every((broker) => /^[^\s/@]+:\d+$/.test(broker))) {
    throw new UserError('--kafka must list brokers as HOST:PORT, separated by commas.');
  }
  const sasl = parseSaslFlags(flags);
  const tls = parseTlsFlags(flags);
  return { brokers, topic: flags.kafkaTopic, groupId: flags.kafkaGroup, tls, sasl };
}

function parseSaslFlags(flags: KafkaFlags): KafkaOptions['sasl'] {
  const { kafkaSasl: mechanism, kafkaUsername: username, kafkaPassword: password } = flags;
  if (mechanism && username && password) return { mechanism, username, password };
  if (mechanism || username || password) {
    throw new UserError('SASL needs all of --kafka-sasl, --kafka-username and --kafka-password.');
  }
  return undefined;
}

function parseTlsFlags(flags: KafkaFlags): KafkaOptions['tls'] {
  const ca = readCertificate(flags.kafkaCa);
  const cert = readCertificate(flags.kafkaCert);
  const key = readCertificate(flags.kafkaKey);
  if (Boolean(cert) !== Boolean(key)) {
    throw new UserError('A client certificate needs both --kafka-cert and --kafka-key.');
  }
  return flags.kafkaTls || ca || cert ? { ca, cert, key } : undefined;
}
