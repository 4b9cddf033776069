<?php

declare(strict_types=1);

namespace Selvedge;

use Selvedge\Read\Sources;

/**
 * What is done when the plugin finds no registry of its own version: after its activation, or an update.
 */
final class Setup
{
    public static function run(): void
    {
        Sources::dropUnknownEntries();
        $plugins = get_option('active_plugins');
        if (is_array($plugins)) {
            update_option('active_plugins', self::withOursFirst($plugins));
        }
    }

    /**
     * SQL that a plugin sends before this one is loaded is not seen.
     *
     * @param mixed $plugins The option `active_plugins`.
     * @return mixed
     */
    public static function withOursFirst($plugins)
    {
        $ours = plugin_basename(PLUGIN_FILE);
        $isActive = is_array($plugins) && in_array($ours, $plugins, true);
        return $isActive ? array_values(array_unique(array_merge([$ours], $plugins))) : $plugins;
    }
}
