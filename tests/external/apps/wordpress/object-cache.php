<?php

// A persistent object cache as small as can be: WordPress’s own, saved to a file. It suits one writer at a time.

declare(strict_types=1);

require ABSPATH . WPINC . '/cache.php';

add_action('muplugins_loaded', static function (): void {
    $cache = $GLOBALS['wp_object_cache'];
    $file = WP_CONTENT_DIR . '/object-cache.data';
    $loaded = $cache->cache = is_file($file) ? unserialize(file_get_contents($file)) : [];
    $save = static function () use ($cache, $file, &$loaded): void {
        $lock = fopen("$file.lock", 'c');
        flock($lock, LOCK_EX);
        $saved = is_file($file) ? unserialize(file_get_contents($file)) : [];
        $now = array_diff_key($cache->cache, array_flip(['theme_json', 'themes', 'plugins', 'counts']));
        foreach ($now + $loaded as $group => $ignored) {
            $changed = array_filter($now[$group] ?? [], static fn($value, $key): bool =>
                ($loaded[$group][$key] ?? null) !== $value, ARRAY_FILTER_USE_BOTH);
            $deleted = array_diff_key($loaded[$group] ?? [], $now[$group] ?? []);
            $saved[$group] = $changed + array_diff_key($saved[$group] ?? [], $deleted);
        }
        file_put_contents("$file.new", serialize($saved));
        rename("$file.new", $file);
        $loaded = $now;
    };
    // Before the plugin's purge, as a cache on a server would have it by then.
    add_action('shutdown', $save, -1);
    // The plugin flushes the cache later than that, when it sets itself up.
    add_action('shutdown', static fn() => isset($cache->cache['default']['is_blog_installed']) || $save(), 1);
});
