import { mkdir, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { Option, type Command } from 'commander';
import { parseDatabaseName } from '../../collector/store/engine/engine';
import {
  buildProvisioningFiles,
  CONTACT_POINT_FILE_PATH,
  CHANNEL_URL_VARIABLES,
} from '../../dashboards/grafana/provisioning';
import { loadOptionalConfig } from '../../server/config';
import { GRAFANA_USER } from '../../server/grafana-user';
import { parseHttpUrl, parsePublicUrl, readCertificate } from '../connection-flags';
import { addOptions, withExitCode } from '../options';
import { createConfigOption, createPublicUrlOption } from '../shared-options';

interface DashboardsFlags {
  out: string;
  clickhouse: string;
  clickhouseCa?: string;
  publicUrl?: string;
  config?: string;
  notify?: Array<'webhook' | 'slack'>;
}

export function defineCommand(command: Command): void {
  addOptions(
    command.description("write Grafana's dashboards, data source and alert rules"),
    new Option('--out <dir>', 'output directory for the provisioning files').makeOptionMandatory(),
    new Option('--clickhouse <url>', 'URL that Grafana uses to connect to ClickHouse').default(
      'http://clickhouse:8123',
    ),
    new Option('--notify <channel...>', 'add a Grafana contact point for alerts').choices(['webhook', 'slack']),
    new Option('--clickhouse-ca <file>', 'CA certificate that Grafana uses to verify the ClickHouse server'),
    createPublicUrlOption(),
    createConfigOption(),
  ).action(withExitCode(runDashboardsCommand));
}

async function runDashboardsCommand(flags: DashboardsFlags): Promise<void> {
  const clickhouseUrl = parseHttpUrl(flags.clickhouse, '--clickhouse');
  const config = await loadOptionalConfig(flags);
  const channels = flags.notify ?? [];
  const files = buildProvisioningFiles({
    clickhouse: clickhouseUrl,
    database: parseDatabaseName(clickhouseUrl.href),
    user: GRAFANA_USER,
    caCertificate: readCertificate(flags.clickhouseCa)?.toString(),
    alerts: config?.alerts ?? {},
    publicUrl: parsePublicUrl(flags),
    channels,
  });

  // The contact points file is written only with --notify, so remove one that an earlier run left.
  await rm(join(flags.out, CONTACT_POINT_FILE_PATH), { force: true });
  for (const [relativePath, content] of Object.entries(files)) {
    const path = join(flags.out, relativePath);
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, content);
  }

  // Each value of URL_VARIABLES is a reference of the form `$NAME`.
  const variableNames = [
    'ADVISORSCOPE_GRAFANA_PASSWORD',
    ...channels.map((kind) => CHANNEL_URL_VARIABLES[kind].slice(1)),
  ];
  console.log(
    `Wrote ${Object.keys(files).length} files to ${flags.out}. ` +
      `Mount it at /etc/grafana/provisioning, and set ${variableNames.join(' and ')} in Grafana's environment.`,
  );
}
