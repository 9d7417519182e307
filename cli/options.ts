import { Option, type Command } from 'commander';

const FALSE_VALUE_PATTERN = /^(0|false|no|off)$/i;

/** Returns the environment variable that sets `option`: by default `ADVISORSCOPE_KAFKA_TOPIC` for `--kafka-topic`. */
export function getEnvironmentVariableName(option: Option): string {
  return option.envVar ?? `ADVISORSCOPE_${option.name().toUpperCase().replaceAll('-', '_')}`;
}

/** Adds `options` to `command`, and binds each option to its environment variable. */
export function addOptions(command: Command, ...options: Option[]): Command {
  for (const option of options) {
    const variableName = getEnvironmentVariableName(option);
    const value = process.env[variableName];
    // Docker Compose passes unset variables as empty strings.
    const isEmpty = value === '';
    // Commander enables a boolean flag whenever its variable is defined, even as "false".
    const isDisabledFlag = option.isBoolean() && FALSE_VALUE_PATTERN.test(value ?? '');
    if (isEmpty || isDisabledFlag) delete process.env[variableName];
    command.addOption(option.env(variableName));
  }
  return command;
}

/** Adapts a command's handler to commander. The number that `handler` resolves to, if any, is the exit code. */
export function withExitCode<Arguments extends unknown[]>(
  handler: (...args: Arguments) => Promise<number | void>,
): (...args: Arguments) => Promise<void> {
  return async (...args) => {
    process.exitCode = (await handler(...args)) ?? 0;
  };
}
