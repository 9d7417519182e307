import type { Store } from '../collector/store/store';
import { getErrorMessage } from '../common/errors';
import type { Logger } from '../common/logger';
import { loadConfig, type Config } from './config';
import { applyConfig, getStoredResourceTags } from './settings';

/** The config of a running collector. It starts as the contents of the --config file, and can be reloaded. */
export class LiveConfig {
  /** The names of the resource attributes that are stored as tags. */
  resourceTags: string[];

  /** @param config Undefined if the collector has no config file. */
  constructor(
    private config: Config | undefined,
    private readonly log: Logger,
  ) {
    this.resourceTags = config?.tags?.resourceAttributes ?? [];
  }

  /** Saves the config in a store that has just opened. Without a config file, the store's own settings apply. */
  async syncWithStore(store: Store): Promise<void> {
    if (this.config) await applyConfig(store, this.config, this.log);
    this.resourceTags = await getStoredResourceTags(store);
  }

  /**
   * Reads the config file again, and saves it in the store if one is open. A failure is logged, and never thrown.
   *
   * @param getOpenStore Called after the file is read, since the store may open in the meantime.
   */
  async reload(path: string, getOpenStore: () => Store | undefined): Promise<void> {
    try {
      const config = await loadConfig(path);
      const store = getOpenStore();
      if (store) await applyConfig(store, config, this.log);
      this.config = config;
      this.resourceTags = config.tags?.resourceAttributes ?? [];
      this.log.info({ path }, 'the config file was reloaded');
    } catch (error) {
      this.log.warn(
        { cause: getErrorMessage(error) },
        'the config file was not applied, and the previous settings remain in effect',
      );
    }
  }
}
