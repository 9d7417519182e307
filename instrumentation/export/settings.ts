// Reads the export settings from the ADVISORSCOPE_* and the standard OTEL_* environment variables.
import { basename, extname } from 'node:path';
import { RESOURCE_ATTR, type Attributes } from '../attributes';
import { parseKeyValueList } from '../tags';
import { warnOnce } from '../util/warnings';
import type { OtlpClientOptions } from './otlp-client';

export const DEFAULT_ENDPOINT = 'http://127.0.0.1:4318';
const DEFAULT_TIMEOUT_MS = 10_000;

/** The collector that spans are exported to, and how to connect to it. */
export type Destination = Required<Omit<OtlpClientOptions, 'unrefSockets'>>;

/** `OTEL_SDK_DISABLED=true` and `OTEL_TRACES_EXPORTER=none` disable exporting, unless `ADVISORSCOPE_ENDPOINT` is set. */
export function isExportDisabled(env: NodeJS.ProcessEnv): boolean {
  if (env.ADVISORSCOPE_ENDPOINT) return false;
  const hasValue = (name: string, expected: string): boolean => env[name]?.trim().toLowerCase() === expected;
  return hasValue('OTEL_SDK_DISABLED', 'true') || hasValue('OTEL_TRACES_EXPORTER', 'none');
}

export function readDestination(env: NodeJS.ProcessEnv): Destination {
  const getOtlpSetting = (suffix: string): string | undefined =>
    env[`OTEL_EXPORTER_OTLP_TRACES_${suffix}`] || env[`OTEL_EXPORTER_OTLP_${suffix}`];
  if (!env.ADVISORSCOPE_ENDPOINT && getOtlpSetting('PROTOCOL') === 'grpc') {
    warnOnce('grpc', 'spans are sent over OTLP/HTTP, but the OTEL_* endpoint is for gRPC. Set ADVISORSCOPE_ENDPOINT.');
  }
  const timeoutMs = Number(getOtlpSetting('TIMEOUT'));
  return {
    url: readTracesUrl(env),
    headers: readHeaders(env),
    timeoutMs: timeoutMs > 0 ? timeoutMs : DEFAULT_TIMEOUT_MS,
    useGzip: getOtlpSetting('COMPRESSION')?.trim() === 'gzip',
    certificates: {
      ca: getOtlpSetting('CERTIFICATE'),
      cert: getOtlpSetting('CLIENT_CERTIFICATE'),
      key: getOtlpSetting('CLIENT_KEY'),
    },
  };
}

function readTracesUrl(env: NodeJS.ProcessEnv): string {
  if (env.ADVISORSCOPE_ENDPOINT) return toTracesUrl(env.ADVISORSCOPE_ENDPOINT);
  return env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT || toTracesUrl(env.OTEL_EXPORTER_OTLP_ENDPOINT || DEFAULT_ENDPOINT);
}

function readHeaders(env: NodeJS.ProcessEnv): Record<string, string> {
  const tokenHeaders: Record<string, string> = {};
  if (env.ADVISORSCOPE_TOKEN) tokenHeaders.authorization = `Bearer ${env.ADVISORSCOPE_TOKEN}`;
  // The OTEL_* headers hold another backend's credentials, so they are not sent to ADVISORSCOPE_ENDPOINT.
  if (env.ADVISORSCOPE_ENDPOINT) return tokenHeaders;
  return {
    ...tokenHeaders,
    ...Object.fromEntries(parseKeyValueList(env.OTEL_EXPORTER_OTLP_HEADERS)),
    ...Object.fromEntries(parseKeyValueList(env.OTEL_EXPORTER_OTLP_TRACES_HEADERS)),
  };
}

/**
 * Returns the resource attributes of this process's spans.
 * @param scriptPath Gives the service its name if no variable or attribute does.
 * @param providerAttributes The resource attributes of the application's own tracer provider.
 */
export function readResourceAttributes(
  env: NodeJS.ProcessEnv,
  scriptPath: string | undefined,
  providerAttributes: Record<string, unknown> = {},
): Attributes {
  const inheritedAttributes = Object.fromEntries(
    Object.entries(providerAttributes).filter(isInheritedAttribute),
  ) as Attributes;
  const attributes = { ...Object.fromEntries(parseKeyValueList(env.OTEL_RESOURCE_ATTRIBUTES)), ...inheritedAttributes };
  const serviceName =
    env.ADVISORSCOPE_SERVICE ||
    inheritedAttributes[RESOURCE_ATTR.service] ||
    env.OTEL_SERVICE_NAME ||
    attributes[RESOURCE_ATTR.service] ||
    basename(scriptPath ?? 'node', extname(scriptPath ?? ''));
  return { ...attributes, [RESOURCE_ATTR.service]: serviceName };
}

/** `process.*` attributes are left out because they include the command line, which may hold a prompt or a key. */
function isInheritedAttribute([key, value]: [string, unknown]): boolean {
  return typeof value === 'string' && !/^(process|telemetry)\./.test(key) && !value.startsWith('unknown_service');
}

/** Removes the credentials and the query string from `url`, for use in messages. */
export function redactUrl(url: string): string {
  return url.replace(/\/\/[^/]*@/, '//').replace(/\?.*/, '');
}

/** Normalizes a collector's `url`, so that every spelling of its address selects the same journal directory. */
export function normalizeCollectorUrl(url: string): string {
  const tracesUrl = toTracesUrl(redactUrl(url));
  return (URL.parse(tracesUrl)?.href ?? tracesUrl).replace(
    /\/\/(localhost|\[::1?\]|0\.0\.0\.0)(?=[:/])/,
    '//127.0.0.1',
  );
}

function toTracesUrl(baseUrl: string): string {
  return `${baseUrl.replace(/(\/v1\/traces)?\/*$/, '')}/v1/traces`;
}
