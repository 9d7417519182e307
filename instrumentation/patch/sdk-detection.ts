/* Finds the copies of `@anthropic-ai/sdk` in the process, and patches their client classes. */
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { getCrossVersionValue } from '../util/global-state';
import { runWithErrorWarning } from '../util/warnings';
import type { RecorderProvider } from './context';
import { patchSdkClient, warnUnpatchableSdk } from './sdk-client';

type SdkExports = { BaseAnthropic?: { prototype: unknown } };

/** Every SDK version assigns this static property to its client class while the module loads. */
const SDK_STATIC_PROPERTY = 'AnthropicError';
/** Matches that assignment in the SDK's source code. */
const STATIC_ASSIGNMENT_PATTERN = /\.AnthropicError = /;
const CLIENT_FILE_PATTERN = /[\\/]@anthropic-ai[\\/]sdk[\\/]client\.js$/;

/** SDK versions that predate the advisor tool define the client in the main file. */
const CLIENT_MODULE_SPECIFIERS = ['@anthropic-ai/sdk/client', '@anthropic-ai/sdk'];

/**
 * Patches every copy of the SDK that loads from now on: ESM or CommonJS, nested or bundled. A setter on
 * `Function.prototype`, which all classes inherit, intercepts the assignment of `SDK_STATIC_PROPERTY`. A module loader
 * hook would also work, but on Node 20 and 22 it adds a third of a second to start-up.
 */
export function patchSdkOnLoad(provider: RecorderProvider): void {
  // The callback runs once per process, however many copies of this package are loaded.
  getCrossVersionValue('module-hook', () => {
    installStaticPropertySetter(provider);
    warnIfSdkIsUndetectable();
    return true;
  });
}

/** Patches the copies of the SDK that the application loaded before it set up tracing. */
export function patchLoadedSdkCopies(provider: RecorderProvider): void {
  const applicationRequire = createApplicationRequire();
  const patchClientFile = (path: string): void => {
    const sdkExports = applicationRequire(path) as SdkExports;
    patchSdkClient(sdkExports.BaseAnthropic?.prototype, provider, path);
  };

  for (const path of Object.keys(applicationRequire.cache)) {
    if (CLIENT_FILE_PATTERN.test(path)) patchClientFile(path);
  }
  try {
    // The ES module cache cannot be enumerated, but `require` of an ES module returns the instance that was imported.
    const commonJsPath = resolveSdkClientFile();
    if (commonJsPath) patchClientFile(commonJsPath.replace(/js$/, 'mjs'));
  } catch {
    // The module is still loading, so the setter of `patchSdkOnLoad` will patch it.
  }
}

function installStaticPropertySetter(provider: RecorderProvider): void {
  Object.defineProperty(Function.prototype, SDK_STATIC_PROPERTY, {
    configurable: true,
    set(this: { prototype?: object }, value: unknown) {
      // Performs the intercepted assignment.
      Reflect.defineProperty(this, SDK_STATIC_PROPERTY, {
        value,
        writable: true,
        enumerable: true,
        configurable: true,
      });
      if (this.prototype && 'makeRequest' in this.prototype) {
        runWithErrorWarning(() => patchSdkClient(this.prototype, provider, 'the SDK'));
      }
    },
  });
}

/** Warns if the installed SDK does not assign `SDK_STATIC_PROPERTY`, in which case the setter never runs. */
function warnIfSdkIsUndetectable(): void {
  const path = resolveSdkClientFile();
  if (path && !STATIC_ASSIGNMENT_PATTERN.test(readFileSync(path, 'latin1'))) warnUnpatchableSdk(path);
}

/** Returns a `require` that resolves modules from the application's entry point. */
function createApplicationRequire(): NodeJS.Require {
  return createRequire(resolve(process.argv[1] ?? 'main'));
}

/** Returns the path of the CommonJS file that defines the client in the application's SDK, if the SDK is installed. */
function resolveSdkClientFile(): string | undefined {
  for (const specifier of CLIENT_MODULE_SPECIFIERS) {
    try {
      return createApplicationRequire().resolve(specifier);
    } catch {
      // The module was not found. Try the next specifier.
    }
  }
  return undefined;
}
