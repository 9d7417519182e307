// Builds the files of Grafana's provisioning directory: the data source, the dashboards and the alerting setup.

import { stringify } from 'yaml';
import type { AlertSettings } from '../../analysis/alerts/thresholds';
import { buildAlertRulesFile, GRAFANA_FOLDER } from './alert-rules';
import { buildDashboards } from './dashboards';
import { CLICKHOUSE_PLUGIN_ID, DATASOURCE_UID } from './variables';

const CONTACT_POINT_NAME = 'advisorscope';

/** The path of the contact point file, which is generated only if `channels` is not empty. */
export const CONTACT_POINT_FILE_PATH = 'alerting/advisorscope-contact.yaml';

/** For each channel, a reference to the environment variable from which Grafana reads the channel's URL. */
export const CHANNEL_URL_VARIABLES = { webhook: '$ADVISORSCOPE_WEBHOOK', slack: '$ADVISORSCOPE_SLACK' };

export interface ProvisioningOptions {
  /** The URL at which Grafana reaches the ClickHouse server. */
  clickhouse: URL;
  database: string;
  user: string;
  /** The PEM certificate of the certificate authority that signed the ClickHouse server's certificate. */
  caCertificate?: string;
  alerts: AlertSettings;
  /** The collector's URL, for links to the runbooks. */
  publicUrl?: string;
  /** The notification channels. Their URLs are secrets, so Grafana reads them from its environment. */
  channels: Array<'webhook' | 'slack'>;
}

/** Returns the content of each file by relative path. The output is deterministic for the same `options`. */
export function buildProvisioningFiles(options: ProvisioningOptions): Record<string, string> {
  const { channels, publicUrl } = options;
  const hasChannels = channels.length > 0;
  const receiver = hasChannels ? CONTACT_POINT_NAME : undefined;

  const files: Record<string, string> = {
    'datasources/advisorscope.yaml': toYaml({ apiVersion: 1, datasources: [buildDatasource(options)] }),
    'dashboards/advisorscope.yaml': toYaml({ apiVersion: 1, providers: [buildDashboardProvider()] }),
    'alerting/advisorscope-rules.yaml': toYaml(buildAlertRulesFile(options.alerts, { receiver, publicUrl })),
  };
  if (hasChannels) {
    files[CONTACT_POINT_FILE_PATH] = toYaml({ apiVersion: 1, contactPoints: [buildContactPoint(channels)] });
  }
  for (const dashboard of buildDashboards()) {
    files[`dashboards/advisorscope/${dashboard.uid}.json`] = `${JSON.stringify(dashboard, null, 2)}\n`;
  }
  return files;
}

function toYaml(content: object): string {
  return stringify(content, { lineWidth: 0, aliasDuplicateObjects: false });
}

function buildDashboardProvider(): object {
  return {
    name: 'advisorscope',
    orgId: 1,
    folder: GRAFANA_FOLDER,
    type: 'file',
    allowUiUpdates: false,
    updateIntervalSeconds: 30,
    options: { path: '/etc/grafana/provisioning/dashboards/advisorscope' },
  };
}

function buildContactPoint(channels: ProvisioningOptions['channels']): object {
  const receivers = channels.map((channel) => ({
    uid: `advisorscope-${channel}`,
    type: channel,
    settings: { url: CHANNEL_URL_VARIABLES[channel] },
  }));
  return { orgId: 1, name: CONTACT_POINT_NAME, receivers };
}

function buildDatasource({ clickhouse, database, user, caCertificate }: ProvisioningOptions): object {
  const isHttps = clickhouse.protocol === 'https:';
  const defaultPort = isHttps ? 443 : 80;
  return {
    name: 'advisorscope',
    uid: DATASOURCE_UID,
    type: CLICKHOUSE_PLUGIN_ID,
    access: 'proxy',
    jsonData: {
      host: clickhouse.hostname,
      port: Number(clickhouse.port) || defaultPort,
      protocol: 'http',
      secure: isHttps,
      username: user,
      defaultDatabase: database,
      queryTimeout: '60',
      ...(caCertificate && { tlsAuthWithCACert: true }),
    },
    secureJsonData: { password: '$ADVISORSCOPE_GRAFANA_PASSWORD', ...(caCertificate && { tlsCACert: caCertificate }) },
  };
}
