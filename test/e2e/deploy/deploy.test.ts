// Checks the deployment files (Dockerfile, Compose file, Helm chart, CI workflow) against the serve command.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { describe, expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { getEnvironmentVariableName } from '../../../cli/options';
import { buildProgram } from '../../../cli/program';
import { readFilesRecursively } from '../../support/grafana-files';
import { findProgram, isMissingPrerequisite, ROOT, writeFileTree } from '../../support/paths';
import { startCli, startProcess, waitForCollector } from '../../support/processes';

const SECRET_VARIABLES = [
  'CLICKHOUSE_PASSWORD',
  'GRAFANA_ADMIN_PASSWORD',
  'ADVISORSCOPE_TOKEN',
  'ADVISORSCOPE_GRAFANA_PASSWORD',
];
const CHART_PATH = 'deploy/helm/advisorscope';
const SERVE_OPTIONS = (await buildProgram()).commands.find((command) => command.name() === 'serve')!.options;

function runTool(name: string, args: string[], env = {}) {
  return startProcess(findProgram(name)!, args, { cwd: ROOT, env }).done;
}

function listFlagNames(args: string[]) {
  return args.filter((arg) => arg.startsWith('--')).map((arg) => arg.replace(/=.*/, ''));
}

/** Runs `docker-compose config` with only the environment variables in `variableNames` set. */
function renderComposeConfig(variableNames: string[]) {
  const args = ['--env-file', '/dev/null', '-f', 'deploy/compose.yaml', 'config', '--format', 'json'];
  return runTool('docker-compose', args, Object.fromEntries(variableNames.map((name) => [name, 'x'])));
}

test('serve reads every ADVISORSCOPE_* variable that deploy/ uses', () => {
  const deployFilesText = JSON.stringify(readFilesRecursively(join(ROOT, 'deploy')));
  const usedVariables = new Set(deployFilesText.match(/ADVISORSCOPE_[A-Z_]+/g));
  expect(usedVariables).toContain('ADVISORSCOPE_KAFKA_TLS');
  // The alert texts mention ADVISORSCOPE_ENDPOINT, which agents read.
  const supportedVariables = [...SERVE_OPTIONS.map(getEnvironmentVariableName), 'ADVISORSCOPE_ENDPOINT'];
  expect(supportedVariables).toEqual(expect.arrayContaining([...usedVariables]));
});

test('the Docker image does not run as root', () => {
  expect(readFileSync(join(ROOT, 'deploy/Dockerfile'), 'utf8')).toMatch(/^USER [1-9]/m);
});

describe.skipIf(isMissingPrerequisite('the Compose and Helm checks'))(
  'with docker-compose, helm and actionlint',
  () => {
    test('the Compose file has pinned images, health checks, loopback-only ports and valid serve flags', async () => {
      const { services } = JSON.parse((await renderComposeConfig(SECRET_VARIABLES)).stdout);
      expect(Object.keys(services)).toEqual(['clickhouse', 'collector', 'grafana', 'kafka']);
      for (const { image, healthcheck, ports = [] } of Object.values<any>(services)) {
        expect(image).toMatch(/:\d+\.\d+\.\d+/);
        expect(healthcheck.test[0]).toBe('CMD');
        for (const port of ports) expect(port.host_ip).toBe('127.0.0.1');
      }
      expect(services.grafana.environment.ADVISORSCOPE_SLACK).toMatch(/^http/);
      const supportedFlags = SERVE_OPTIONS.map(({ long }) => long);
      expect(supportedFlags).toEqual(expect.arrayContaining(listFlagNames(services.collector.command)));
    });

    test.each(SECRET_VARIABLES)('the Compose file has no default for %s', async (omittedName) => {
      expect(await renderComposeConfig(SECRET_VARIABLES.filter((name) => name !== omittedName))).toMatchObject({
        code: 1,
        stderr: expect.stringContaining(omittedName),
      });
    });

    test('the Helm chart passes lint, and serve starts with the arguments, variables and config of each role', async () => {
      expect(await runTool('helm', ['lint', '--strict', CHART_PATH])).toMatchObject({ code: 0 });
      const chartValues = [
        'kafka={127.0.0.1:1,127.0.0.1:2}',
        'clickhouse=http://127.0.0.1:1',
        'env.ADVISORSCOPE_KAFKA_TLS=true',
        'config.alerts.minCalls=5',
      ];
      const { stdout } = await runTool('helm', ['template', 'test', CHART_PATH, '--set', chartValues.join()]);
      const manifests = parseAllDocuments(stdout).map((document) => document.toJS());
      const configMap = manifests.find(({ kind }) => kind === 'ConfigMap');
      const configPath = join(writeFileTree(configMap.data), 'config.yaml');
      const disruptionBudgets = manifests.filter(({ kind }) => kind === 'PodDisruptionBudget');
      const deployments = manifests.filter(({ kind }) => kind === 'Deployment');
      expect(deployments.map(({ metadata }) => metadata.name)).toEqual(['test-receiver', 'test-consumer']);

      for (const { spec } of deployments) {
        const [container] = spec.template.spec.containers;
        expect(container.args).toContain('--kafka=127.0.0.1:1,127.0.0.1:2');
        expect(spec.template.spec).toMatchObject({
          securityContext: { runAsNonRoot: true },
          containers: [{ securityContext: { readOnlyRootFilesystem: true }, resources: { limits: {} } }],
        });
        expect(
          disruptionBudgets.find((budget) => isDeepStrictEqual(budget.spec.selector, spec.selector)),
        ).toBeDefined();

        // Both roles get every key of the Kubernetes Secret as an environment variable.
        const env = {
          ...Object.fromEntries(container.env.map(({ name, value }: any) => [name, value])),
          ADVISORSCOPE_TOKEN: 'x',
          ADVISORSCOPE_GRAFANA_PASSWORD: 'x',
        };
        const collector = await waitForCollector(
          startCli([...container.args, '--config', configPath, '--port', '0'], { env }),
        );
        const fetchProbeStatus = async ({ httpGet }: any) => (await fetch(collector.url + httpGet.path)).status;
        // Kafka and ClickHouse are unreachable, so the collector is live but not ready.
        expect(await fetchProbeStatus(container.livenessProbe)).toBe(200);
        expect(await fetchProbeStatus(container.readinessProbe)).toBe(503);
        expect((await collector.stop()).code).toBe(0);
      }
    });

    test('the GitHub Actions workflow passes actionlint', async () => {
      const result = await runTool('actionlint', ['.github/workflows/real-services.yaml']);
      expect(result).toMatchObject({ code: 0, stdout: '' });
    });
  },
);
