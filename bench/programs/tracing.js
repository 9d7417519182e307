// Sets up tracing for agent.js. Imports are dynamic, so that each variant loads only the modules that it needs.
const ADVISORSCOPE_MODULE = '../../instrumentation/dist/index.mjs';
const REGISTER_MODULE = '../../instrumentation/dist/register.js';
const OPENINFERENCE_MODULE =
  '../../test/matrix/node_modules/@arizeai/openinference-instrumentation-anthropic/dist/esm/index.js';
/** The version must equal SINGLETON_VERSION in instrumentation/util/global-state.ts. */
const RUNTIME_KEY = Symbol.for('advisorscope.v2.runtime');

/**
 * @param variant One of:
 * - `none`: no tracing
 * - `register`: advisorscope with its own exporter
 * - `provider`: advisorscope with the application's TracerProvider
 * - `sdk`: the Anthropic SDK's built-in tracing
 * - `openinference`: OpenInference's Anthropic instrumentation
 * @param isExportEnabled If false, traced calls are counted in `unexportedCallCount` instead of being exported.
 * @returns An object with `unexportedCallCount` and `flush()`.
 */
export async function setUpTracing(variant, isExportEnabled) {
  const tracing = { unexportedCallCount: 0, flush: async () => {} };
  if (variant === 'none') return tracing;

  const countCall = () => {
    tracing.unexportedCallCount++;
  };
  if (variant === 'register') {
    await import(REGISTER_MODULE);
    if (!isExportEnabled) globalThis[RUNTIME_KEY].getSink = () => ({ addCall: countCall });
    tracing.flush = async () => (await import(ADVISORSCOPE_MODULE)).flush();
    return tracing;
  }

  const provider = await registerTracerProvider(isExportEnabled, countCall);
  if (variant === 'provider') {
    const { AdvisorInstrumentation } = await import(ADVISORSCOPE_MODULE);
    new AdvisorInstrumentation().setTracerProvider(provider);
  }
  if (variant === 'openinference') {
    const { AnthropicInstrumentation } = await import(OPENINFERENCE_MODULE);
    const instrumentation = new AnthropicInstrumentation({ tracerProvider: provider });
    const { default: Anthropic } = await import('@anthropic-ai/sdk');
    instrumentation.manuallyInstrument(Anthropic);
  }
  tracing.flush = () => provider.forceFlush();
  return tracing;
}

/** Registers the minimum that the SDK's built-in tracing needs, without NodeSDK or resource detectors. */
async function registerTracerProvider(isExportEnabled, onUnexportedCall) {
  const { context, trace } = await import('@opentelemetry/api');
  const { AsyncLocalStorageContextManager } = await import('@opentelemetry/context-async-hooks');
  const { BatchSpanProcessor, TracerProvider } = await import('@opentelemetry/sdk-trace');
  let spanProcessor;
  if (isExportEnabled) {
    const { OTLPTraceExporter } = await import('@opentelemetry/exporter-trace-otlp-http');
    spanProcessor = new BatchSpanProcessor({ exporter: new OTLPTraceExporter() });
  } else {
    spanProcessor = createCallCountingProcessor(onUnexportedCall);
  }
  const provider = new TracerProvider({ spanProcessors: [spanProcessor] });
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  trace.setGlobalTracerProvider(provider);
  return provider;
}

function createCallCountingProcessor(onCall) {
  return {
    onStart() {},
    onEnd(span) {
      const isCallSpan = span.attributes['advisorscope.step.index'] === undefined;
      if (isCallSpan) onCall();
    },
    async forceFlush() {},
  };
}
