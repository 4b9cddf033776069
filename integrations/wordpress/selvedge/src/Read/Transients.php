<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\RecentPurges;

/**
 * Notes the transients that are read, and what each is made from. WordPress has no filter for all transients, so
 * one is added for each that is autoloaded, and for any other as it is asked of the object cache.
 */
final class Transients
{
    /** The kind of read. Its names are those of `name()`. */
    public const TRANSIENT = 'transient';
    /** The kind of read of one that the page has added to from the database. */
    public const FILLED = 'filled-transient';
    /** The kind of read of one that the page found missing, and did not make. */
    public const MISSED = 'missed-transient';
    /** The kind of read that a call to another server is. */
    public const REMOTE = 'remote';
    /** Fired with a name, when a transient has been given a value that its sources do not account for. */
    public const CHANGED_ACTION = 'selvedge_transient_changed';
    /** Fired with a name, when a request that is no page has changed a transient after reading the database. */
    public const FILLED_ACTION = 'selvedge_transient_filled';
    /** Fired with a name, when a request that is no page has made a missing transient. */
    public const MADE_ACTION = 'selvedge_transient_made';
    /** Fired with a name, when a transient that was deleted has been made again as it was. */
    public const RESTORED_ACTION = 'selvedge_transient_restored';

    /** The option that holds one, or its timeout. The groups are its type and its key. */
    public const OPTION = '/^_((?:site_)?transient)_(?:timeout_)?(.*)/s';

    /** WordPress's own, which follow from files, or from what purges by other tags. */
    private const CORES = '/^(?:site_)?transient (?:update_(?:core|plugins|themes)$|theme_roots$|doing_cron$'
        . '|wp_theme_files_patterns|global_styles'
        . '|wp_styles_for_blocks$|wp_core_block_css_files$|is_multi_author$|selvedge_)/';
    /** By how much a version may be ahead of the time at which it was set. */
    private const CLOCK_SECONDS = 10;
    private const MAX_WATCHED = 5000;
    /** A site with more autoloaded transients than this has pages tagged only with their names. */
    private const MAX_AUTOLOADED = 200;

    private Page $page;
    private Sources $sources;
    private bool $rendersPage;
    /** The request is a GET, and not cron's. */
    private bool $onlyReads;
    /** @var array<string, bool> Whether each that is watched can expire, as far as is known. */
    private array $expires = [];
    /** @var array<string, array<string, string>> Those that have been worked out, by a site's prefix and name. */
    private array $ids = [];
    /** @var array<string, true> Those whose new value has been judged before it was stored. */
    private array $judged = [];
    /** @var array<string, true> Those that this request has made from nothing, and may go on adding to. */
    private array $begun = [];
    /** @var array<string, string> The fingerprint of each as this request first found it, by id. */
    private array $firstValues = [];
    /** @var array<string, array{value: string|null, callers: true[]}> The last get of each. Null if it was missing. */
    private array $fetches = [];
    /** @var array<string, array{string, string, true[]}> The kind, name and callers of each that was found, by id. */
    private array $found = [];
    /** @var array<string, array{string, string, true[], int}> The same of each version, and its time. */
    private array $versions = [];

    public function __construct(Page $page, Sources $sources, bool $rendersPage)
    {
        $this->page = $page;
        $this->sources = $sources;
        $this->rendersPage = $rendersPage;
        $this->onlyReads = $rendersPage || (($_SERVER['REQUEST_METHOD'] ?? '') === 'GET' && !wp_doing_cron());
        add_filter('pre_http_request', static function ($response) use ($page) {
            $page->read(self::REMOTE, '');
            return $response;
        });
        $autoloaded = (array) preg_grep('/^_(?:site_)?transient_/', array_keys(wp_load_alloptions()));
        foreach (count($autoloaded) <= self::MAX_AUTOLOADED ? $autoloaded : [] as $option) {
            $this->takesOption($option, false);
        }
        $stored = version_compare($GLOBALS['wp_version'], '6.8-alpha', '<') ? 'setted' : 'set';
        foreach (['transient', 'site_transient'] as $type) {
            add_action("{$stored}_$type", function ($key, $value, $seconds) use ($type): void {
                $this->stored($type, (string) $key, $value, (int) $seconds);
            }, 10, 3);
        }
    }

    /** @param string $type "transient" or "site_transient". */
    public static function name(string $type, string $key): string
    {
        return "$type $key";
    }

    /** The sites of a network share their site transients. */
    public static function prefix(string $name, string $sitesPrefix): string
    {
        return \str_starts_with($name, 'site_') ? '' : $sitesPrefix;
    }

    public static function id(string $name, string $sitesPrefix): string
    {
        return Sources::id(self::prefix($name, $sitesPrefix), self::TRANSIENT, $name);
    }

    /** The name that is purged when a transient is made anew, or deleted along with a save. Its own name is not. */
    public static function dropped(string $name): string
    {
        return "$name dropped";
    }

    public static function isCores(string $name): bool
    {
        return (bool) \preg_match(self::CORES, $name);
    }

    /** @param array<string, string[]> $sources What a transient was made from. */
    public static function followsFromDatabase(array $sources): bool
    {
        return \array_diff_key($sources, [Sources::MADE => true]) && !isset($sources[self::REMOTE]);
    }

    /** @return bool Whether the option holds a transient or its timeout. */
    public function takesOption(string $option, bool $mayExpire = true): bool
    {
        if (($option[0] ?? '') !== '_' || !\preg_match(self::OPTION, $option, $parts)) {
            return false;
        }
        $this->watch($parts[1], $parts[2], $mayExpire);
        return true;
    }

    public function watch(string $type, string $key, bool $expires): void
    {
        $name = self::name($type, $key);
        if (isset($this->expires[$name]) || self::isCores($name)) {
            return;
        } elseif (\count($this->expires) >= self::MAX_WATCHED) {
            $this->page->readAgain(Page::unknown());
            return;
        }
        $this->expires[$name] = $expires;
        add_filter("{$type}_$key", function ($value) use ($name) {
            $this->fetched($name, $value);
            return $value;
        }, PHP_INT_MIN);
        add_filter("expiration_of_{$type}_$key", function ($seconds, $value = null) use ($name) {
            $this->storing($name, $value, (int) $seconds);
            return $seconds;
        }, PHP_INT_MAX, 2);
    }

    /**
     * Gives the page the names of those that were read before they could be watched.
     *
     * @param string $filters As Options gives them.
     */
    public function addUnwatched(string $filters): void
    {
        \preg_match_all('/\0pre_\K(?:site_)?transient_[^\0]+/', $filters, $found);
        $names = \preg_filter('/transient_/', 'transient ', $found[0], 1);
        foreach (\array_diff($names, \array_column($this->versions, 1)) as $name) {
            self::isCores($name) || $this->page->read($this->kind($name), $name);
        }
    }

    /** A page that shows something else while a transient is missing changes when another request makes it. */
    public function addMissing(): void
    {
        foreach ($this->fetches as $name => $fetch) {
            $fetch['value'] === null && $this->page->read(self::MISSED, $name);
        }
    }

    /**
     * A plugin may keep a transient after its sources have changed. The page then changes when that is dropped,
     * by any deletion or by a new version, and so it is tagged for those too.
     *
     * @param array<string, array<string, string[]>> $sources By id.
     * @param string $purgesRow The row of RecentPurges.
     */
    public function addOutdated(array $sources, string $purgesRow): void
    {
        $purges = null;
        foreach ($this->found as $id => [$kind, $name, $callers]) {
            $reads = $sources[$id] ?? [];
            if (isset($reads[Sources::MADE])) {
                $purges ??= new RecentPurges($purgesRow);
                [$mark, $tags] = $reads[Sources::MADE];
                if (!$purges->mayInclude(\explode(' ', $tags), $mark)) {
                    continue;
                }
                $this->page->read($kind, self::dropped($name));
            }
            $made = (float) ($reads[Sources::MADE][0] ?? \PHP_INT_MAX);
            foreach ($this->versions as [$versionsKind, $version, $versionsCallers, $renewed]) {
                // One that has outlived a renewal of the version does not depend on it.
                if ($made > $renewed - self::CLOCK_SECONDS && \array_intersect_key($callers, $versionsCallers)) {
                    $this->page->read($versionsKind, $version);
                }
            }
        }
    }

    /** @param mixed $value */
    private function fetched(string $name, $value): void
    {
        $id = $this->ids[$this->page->prefix][$name] ??= self::id($name, $this->page->prefix);
        $callers = self::callers();
        if (Sources::isVersion($name, $value)) {
            $callers += $this->versions[$id][2] ?? [];
            $this->versions[$id] = [$this->kind($name), $name, $callers, (int) \substr(\strrchr(" $value", ' '), 1)];
            return;
        } elseif ($value !== false) {
            $this->found[$id] = [$this->kind($name), $name, $callers];
        }
        $this->page->read($this->kind($name), $name);
        // A page seldom needs it, and it is costly for a large value.
        $kept = $this->rendersPage ? '' : self::fingerprint($value);
        $this->firstValues[$id] ??= $value === false ? '' : $kept;
        $this->fetches[$name] = ['value' => $value === false ? null : $kept, 'callers' => $callers];
        // One that never expires must be deleted or set to change, which its own tag covers.
        $this->sources->lookedUp($id, $value !== false, $this->expires[$name]);
    }

    /** @param mixed $value */
    private function storing(string $name, $value, int $seconds): void
    {
        if (Sources::isVersion($name, $value)) {
            // A page that had to make the first version has found it missing, and has noted it like any other.
            $this->rendersPage && $this->page->ignore($this->kind($name), $name);
            return;
        }
        $id = self::id($name, $this->page->prefix);
        $fetch = $this->fetches[$name] ?? null;
        unset($this->fetches[$name], $this->judged[$name]);
        if (!$fetch || !\array_intersect_key($fetch['callers'], self::callers())) {
            // It is set by other code than asked for it, so what was read in between says nothing of it.
            $this->sources->forgetLookups($id);
            $this->rendersPage && $fetch && $fetch['value'] !== null && $this->page->ignore($this->kind($name), $name);
            return;
        }
        if (!$this->rendersPage && ($this->firstValues[$id] ?? '') === self::fingerprint($value)) {
            do_action(self::RESTORED_ACTION, $name);
        } elseif ($fetch['value'] !== null && !isset($this->begun[$name])) {
            // The old value is gone, for the pages that had it when it was already outdated.
            do_action(self::CHANGED_ACTION, self::dropped($name));
        }
        $isFromDatabase = self::followsFromDatabase($this->sources->made($id, $seconds) ?? []);
        if ($fetch['value'] === null) {
            // A page that makes it would have made the same. An empty list says no more than a missing one.
            $isNoChange = $isFromDatabase || $this->onlyReads || $value === [];
            $this->begun[$name] = true;
            if (!$this->rendersPage && $value !== []) {
                do_action(self::MADE_ACTION, $name);
            }
        } elseif ($this->onlyReads || isset($this->begun[$name])) {
            $isNoChange = $isFromDatabase;
        } else {
            $isNoChange = $fetch['value'] === self::fingerprint($value);
        }
        if ($isFromDatabase && $fetch['value'] !== null && $this->rendersPage) {
            $this->page->read(self::FILLED, $name);
        }
        if ($isNoChange) {
            $this->judged[$name] = true;
        } elseif ($isFromDatabase) {
            $this->judged[$name] = true;
            do_action(self::FILLED_ACTION, $name);
        } elseif ($this->rendersPage) {
            $this->page->ignore($this->kind($name), $name);
        }
    }

    /**
     * The same for two values that differ only in the times with which a plugin versions them.
     *
     * @param mixed $value
     */
    private static function fingerprint($value): string
    {
        return \md5((string) \preg_replace('/version.{0,9}?\d{10}/i', '', \serialize($value)));
    }

    /** @return true[] By the few functions that led to this get or set, as far back as a hook. */
    private static function callers(): array
    {
        $callers = [];
        // The first frames are this, its caller, our filter, WordPress's two for a filter, and the get or set.
        $frames = \debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, 9);
        for ($at = 6; isset($frames[$at]) && ($frames[$at]['class'] ?? '') !== 'WP_Hook'; $at++) {
            // Unrelated code passes through these.
            if (!\in_array($frames[$at]['function'], ['__call', 'call_user_func', 'call_user_func_array'], true)) {
                $callers[($frames[$at - 1]['file'] ?? '') . " {$frames[$at]['function']}"] = true;
            }
        }
        return $callers;
    }

    /** @param mixed $value */
    private function stored(string $type, string $key, $value, int $seconds): void
    {
        $name = self::name($type, $key);
        if (isset($this->judged[$name])) {
            unset($this->judged[$name]);
        } elseif (!self::isCores($name)) {
            do_action(self::CHANGED_ACTION, $name);
            $id = self::id($name, $this->page->prefix);
            if (!Sources::isVersion($name, $value) && !Sources::load([$id])) {
                // It is set from outside, and its own tag is all that a page needs.
                Sources::save($id, [], $seconds);
            }
        }
    }

    private function kind(string $name): string
    {
        return self::prefix($name, $this->page->prefix) . self::TRANSIENT;
    }
}
