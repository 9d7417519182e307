// Builds the command and the viewer into dist/, and the instrumentation package into instrumentation/dist/.
import { execFileSync } from 'node:child_process';
import { chmodSync, copyFileSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { build, buildSync } from 'esbuild';
import { marked } from 'marked';

const VIEWER_DIRECTORY = 'dashboards/viewer/browser';
/** Matches a path up to and including the name of the innermost package that contains it. */
const PACKAGE_DIRECTORY_PATTERN = /.*node_modules\/(?:@[^/]+\/)?[^/]+/;

const NODE_BUILD_OPTIONS = {
  bundle: true,
  metafile: true,
  platform: 'node',
  target: 'node20.19',
  mainFields: ['module', 'main'],
  conditions: ['module'],
  logLevel: 'warning',
};

// OpenTelemetry's OTLP serializer is bundled, from its last release line that supports Node.js 20.
const INSTRUMENTATION_BUILD_OPTIONS = {
  ...NODE_BUILD_OPTIONS,
  define: { EXIT_FLUSH_WORKER_SOURCE: JSON.stringify(buildExitFlushWorkerSource()) },
  external: ['@opentelemetry/api'],
  format: 'cjs',
  supported: { 'dynamic-import': false },
};

/** Returns the script of the worker thread that instrumentation/export/exit-flush.ts starts. */
function buildExitFlushWorkerSource() {
  const { outputFiles } = buildSync({
    ...NODE_BUILD_OPTIONS,
    entryPoints: [join(import.meta.dirname, '../instrumentation/export/exit-flush-worker.ts')],
    format: 'cjs',
    minifyWhitespace: true,
    write: false,
  });
  return outputFiles[0].text;
}

/** The packages that every command loads are dev dependencies and are bundled, which halves the start-up time. */
function buildCommandBundle() {
  const { dependencies, optionalDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
  const dependencyNames = Object.keys({ ...dependencies, ...optionalDependencies });
  return build({
    ...NODE_BUILD_OPTIONS,
    entryPoints: { main: 'cli/main.ts', 'import-worker': 'collector/import/worker.ts' },
    outdir: 'dist',
    // @opentelemetry/api is a dependency only because the instrumentation needs it, so the command bundles it.
    external: dependencyNames.filter((name) => name !== '@opentelemetry/api'),
    format: 'esm',
    splitting: true,
    banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  });
}

/** Returns a promise for each of the instrumentation's bundles. */
function buildInstrumentationBundles() {
  return [
    // Both CommonJS and ESM are built, since a user's bundler cannot always convert one to the other. The two copies
    // share their state.
    build({
      ...INSTRUMENTATION_BUILD_OPTIONS,
      entryPoints: ['instrumentation/index.ts'],
      outfile: 'instrumentation/dist/index.js',
    }),
    build({
      ...INSTRUMENTATION_BUILD_OPTIONS,
      entryPoints: ['instrumentation/index.ts'],
      format: 'esm',
      supported: {},
      outfile: 'instrumentation/dist/index.mjs',
    }),
    // The Claude Code hook is installed without the peer dependency, so its bundle includes @opentelemetry/api.
    build({
      ...INSTRUMENTATION_BUILD_OPTIONS,
      entryPoints: ['instrumentation/claude-code/hook/main.ts'],
      external: [],
      outfile: 'instrumentation/dist/hook.js',
    }),
  ];
}

function buildViewerBundle() {
  return build({
    entryPoints: [`${VIEWER_DIRECTORY}/app.ts`, `${VIEWER_DIRECTORY}/app.css`],
    bundle: true,
    metafile: true,
    minify: true,
    format: 'esm',
    outdir: 'dist/viewer',
  });
}

/** Collects the license files of the packages that the bundles contain. */
function writeThirdPartyLicenses(buildResults) {
  const inputPaths = buildResults.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const packageDirectories = new Set(inputPaths.flatMap((path) => PACKAGE_DIRECTORY_PATTERN.exec(path) ?? []));
  const licenses = [...packageDirectories].toSorted().flatMap((directory) => {
    const packageName = directory.split('node_modules/').at(-1);
    return readdirSync(directory)
      .filter((fileName) => /^licen[cs]e/i.test(fileName))
      .map((fileName) => `${packageName}\n\n${readFileSync(join(directory, fileName), 'utf8')}`);
  });
  writeFileSync('dist/THIRD-PARTY-LICENSES.txt', licenses.join('\n\n'));
}

/** Renders docs/alerts.md as the runbooks page, which the collector serves and its alerts link to. */
function writeRunbooksPage() {
  // The collector serves no other page of the manual, so a relative link is replaced with its text.
  const markdown = readFileSync('docs/alerts.md', 'utf8').replace(/\[([^\]]+)\]\((?!#|https?:)[^)]*\)/g, '$1');
  const html = marked(markdown).replace(/<(h\d)>(.*?)<\/\1>/g, (_heading, tagName, title) => {
    const anchorId = title.replace(/<.*?>/g, '').toLowerCase().replaceAll(' ', '-');
    return `<${tagName} id="${anchorId}">${title}</${tagName}>`;
  });
  const template = readFileSync(`${VIEWER_DIRECTORY}/runbooks.html`, 'utf8');
  // A replacer function keeps `replace` from interpreting `$` patterns in the HTML.
  const page = template.replace('<!-- alerts.md -->', () => html);
  writeFileSync('dist/viewer/runbooks.html', page);
}

function emitTypeDeclarations() {
  const typescriptDirectory = dirname(createRequire(import.meta.url).resolve('typescript/package.json'));
  execFileSync(process.execPath, [join(typescriptDirectory, 'bin/tsc'), '-p', 'instrumentation'], { stdio: 'inherit' });
}

/** Writes the small files of instrumentation/dist/ that no compiler generates, unless they are up to date. */
function writeInstrumentationPackageFiles() {
  const contentByFileName = {
    'index.d.mts': "export * from './index.js';\n",
    'register.js': "require('./index.js').register();\n",
    'register.d.ts': 'export {};\n',
    // The root package is ESM, and ships this directory without instrumentation/package.json.
    'package.json': '{ "type": "commonjs" }\n',
    LICENSE: readFileSync('LICENSE', 'utf8'),
  };
  for (const [fileName, content] of Object.entries(contentByFileName)) {
    const path = `instrumentation/dist/${fileName}`;
    if (!existsSync(path) || readFileSync(path, 'utf8') !== content) writeFileSync(path, content);
  }
}

process.chdir(join(import.meta.dirname, '..'));
// instrumentation/dist/ is not removed, since npm may be packing its files while it runs this script.
rmSync('dist', { recursive: true, force: true });

const buildResults = await Promise.all([buildCommandBundle(), ...buildInstrumentationBundles(), buildViewerBundle()]);
writeThirdPartyLicenses(buildResults);
for (const executablePath of ['dist/main.js', 'instrumentation/dist/hook.js']) chmodSync(executablePath, 0o755);
for (const fileName of ['index.html', 'icon.svg']) {
  copyFileSync(`${VIEWER_DIRECTORY}/${fileName}`, `dist/viewer/${fileName}`);
}
writeRunbooksPage();
emitTypeDeclarations();
writeInstrumentationPackageFiles();
