<?php

declare(strict_types=1);

namespace Selvedge\Read;

/**
 * Stands in front of WordPress's object cache and reports what is asked of it. No hook fires when a post is
 * loaded, but every load goes through here, whether the cache has it or not.
 *
 * Its properties are prefixed so that they hide none of the real cache's.
 * The arguments have no types because they are passed on as they come, to a cache that may be a plugin's.
 */
final class ObjectCache
{
    private const MAX_SETTLED = 20000;

    private object $selvedgeCache;
    private Page $selvedgePage;
    private Loads $selvedgeLoads;
    private Fields $selvedgeFields;
    /** Null unless the cache is persistent. */
    private ?CachedEntries $selvedgeEntries;
    /** @var array<string, array<int|string, int>> By group and key, the last step in which a get adds nothing. */
    private array $selvedgeSettled = [];
    private int $selvedgeSettledCount = 0;
    /** @var array<string, array> What WordPress's own cache holds, by reference, or nothing. */
    private array $selvedgeHeld = [];
    /** @var int Its count of hits, by reference. */
    private $selvedgeHits = 0;

    /** Null if loads cannot be watched, so that every page must count as depending on everything. */
    public static function install(Page $page, Loads $loads, Fields $fields, ?CachedEntries $entries): ?self
    {
        if (!self::canWatch()) {
            return null;
        }
        $watcher = new self();
        $watcher->selvedgeCache = $GLOBALS['wp_object_cache'];
        $watcher->selvedgePage = $page;
        $watcher->selvedgeLoads = $loads;
        $watcher->selvedgeFields = $fields;
        $watcher->selvedgeEntries = $entries;
        // A plugin's cache may have the same class name, and in a network the keys have prefixes.
        $file = (string) (new \ReflectionClass($watcher->selvedgeCache))->getFileName();
        if (\str_ends_with($file, 'wp-includes/class-wp-object-cache.php') && !is_multisite()) {
            $held = \Closure::bind(fn&(): array => $this->cache, $watcher->selvedgeCache, 'WP_Object_Cache');
            $watcher->selvedgeHeld = &$held();
            $watcher->selvedgeHits = &$watcher->selvedgeCache->cache_hits;
        }
        $GLOBALS['wp_object_cache'] = $watcher;
        add_action('switch_blog', static function () use ($watcher): void {
            $watcher->selvedgeSettled = [];
        });
        return $watcher;
    }

    /** A cache of another class may be checked for its type, and one may not use the global at all. */
    public static function canWatch(): bool
    {
        $cache = $GLOBALS['wp_object_cache'] ?? null;
        if ($cache instanceof self) {
            return true;
        } elseif (!is_object($cache) || get_class($cache) !== 'WP_Object_Cache') {
            return false;
        }
        if (!wp_using_ext_object_cache()) {
            return true;
        }
        $GLOBALS['wp_object_cache'] = new class {
            public function __call(string $method, array $arguments): string
            {
                return 'watched';
            }
        };
        try {
            return wp_cache_get('probe', 'selvedge') === 'watched';
        } catch (\Throwable $error) {
            return false;
        } finally {
            $GLOBALS['wp_object_cache'] = $cache;
        }
    }

    public function isInstalled(): bool
    {
        return $GLOBALS['wp_object_cache'] === $this;
    }

    /** @return mixed */
    public function get($key, $group = 'default', $force = false, &$found = null)
    {
        if ($key === 'alloptions' || $key === 'notoptions') {
            // A page asks for these thousands of times, and they say nothing of what it reads.
            $value = $this->selvedgeHeld[$group][$key] ?? null;
            if ($value !== null) {
                $found = true;
                ++$this->selvedgeHits;
                return $value;
            }
        } elseif ($this->selvedgeEntries && $this->selvedgeEntries->watches((string) $group)) {
            $value = $this->selvedgeCache->get($key, $group, $force, $found, ...\array_slice(\func_get_args(), 4));
            $this->selvedgeEntries->fetched((string) $key, (string) $group, $value, $value !== false || $found);
            return $value;
        } elseif (\is_int($key) || \is_string($key)) {
            if ($group === 'post_meta' && (int) $key !== $this->selvedgeFields->expectedPost) {
                $this->selvedgeFields->read('post', (int) $key, '');
            }
            $step = $this->selvedgePage->step;
            $isSettled = ($this->selvedgeSettled[$group][$key] ?? -1) >= $step;
            if (!$isSettled && $this->selvedgeLoads->asked((string) $key, (string) $group)) {
                if (++$this->selvedgeSettledCount % self::MAX_SETTLED === 0) {
                    $this->selvedgeSettled = [];
                }
                $this->selvedgeSettled[$group][$key] = \is_numeric($key) ? $step : \PHP_INT_MAX;
            }
            $value = $this->selvedgeHeld[$group][$key] ?? null;
        }
        // Answering from WordPress's own cache costs less than passing the call on to it.
        if (isset($value)) {
            $found = true;
            $this->selvedgeHits++;
            return \is_object($value) ? clone $value : $value;
        }
        return \func_num_args() > 4
            ? $this->selvedgeCache->get($key, $group, $force, $found, ...\array_slice(\func_get_args(), 4))
            : $this->selvedgeCache->get($key, $group, $force, $found);
    }

    /** @return mixed */
    public function set($key, $data, $group = 'default', ...$more)
    {
        $this->selvedgeEntries && $this->selvedgeEntries->storing([$key => $data], (string) $group, $more[0] ?? 0);
        return $this->selvedgeCache->set($key, $data, $group, ...$more);
    }

    /** @return mixed */
    public function set_multiple(array $data, $group = '', ...$more)
    {
        $this->selvedgeEntries && $this->selvedgeEntries->storing($data, (string) $group, $more[0] ?? 0);
        return $this->selvedgeCache->set_multiple($data, $group, ...$more);
    }

    /** @return mixed */
    public function add_non_persistent_groups($groups)
    {
        $this->selvedgeEntries && $this->selvedgeEntries->leaveOut((array) $groups);
        return $this->selvedgeCache->add_non_persistent_groups($groups);
    }

    /**
     * A user who is looked up by name is cached by id without being asked for by id.
     *
     * @return mixed
     */
    public function add($key, $data, $group = 'default', ...$more)
    {
        if ($group === 'users') {
            $this->selvedgeLoads->asked((string) $key, $group);
        }
        $this->selvedgeEntries && $this->selvedgeEntries->storing([$key => $data], (string) $group, $more[0] ?? 0);
        return $this->selvedgeCache->add($key, $data, $group, ...$more);
    }

    /**
     * So are the posts of a query that fetched whole rows.
     *
     * @return mixed
     */
    public function add_multiple(array $data, $group = '', ...$more)
    {
        if ($group === 'posts') {
            $this->selvedgeLoads->posts(array_filter(array_keys($data), 'is_int'));
        }
        $this->selvedgeEntries && $this->selvedgeEntries->storing($data, (string) $group, $more[0] ?? 0);
        return $this->selvedgeCache->add_multiple($data, $group, ...$more);
    }

    /** @return mixed */
    public function get_multiple($keys, $group = 'default', ...$more)
    {
        if ($group === 'posts') {
            $this->selvedgeLoads->posts(array_filter((array) $keys, 'is_numeric'));
        } elseif ($group === 'options' || $group === 'site-options') {
            foreach ((array) $keys as $key) {
                $this->selvedgeLoads->option((string) $key, $group);
            }
        }
        if (isset($this->selvedgeHeld[$group]) && \is_array($keys)) {
            $values = [];
            foreach ($keys as $key) {
                $value = \is_int($key) || \is_string($key) ? $this->selvedgeHeld[$group][$key] ?? null : null;
                if ($value === null) {
                    return $this->selvedgeCache->get_multiple($keys, $group, ...$more);
                }
                $values[$key] = \is_object($value) ? clone $value : $value;
            }
            $this->selvedgeHits += \count($values);
            return $values;
        }
        $values = $this->selvedgeCache->get_multiple($keys, $group, ...$more);
        if ($this->selvedgeEntries && $this->selvedgeEntries->watches((string) $group)) {
            foreach ((array) $values as $key => $value) {
                $this->selvedgeEntries->fetched((string) $key, (string) $group, $value, $value !== false);
            }
        }
        return $values;
    }

    /** @return mixed */
    public function __call(string $method, array $arguments)
    {
        return $this->selvedgeCache->$method(...$arguments);
    }

    /** @return mixed */
    public function __get(string $name)
    {
        return $this->selvedgeCache->$name;
    }

    public function __set(string $name, $value): void
    {
        $this->selvedgeCache->$name = $value;
    }

    public function __isset(string $name): bool
    {
        return isset($this->selvedgeCache->$name);
    }
}
