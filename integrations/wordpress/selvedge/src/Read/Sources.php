<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\OwnRows;
use Selvedge\RecentPurges;

/**
 * Keeps what each transient and each entry of a persistent object cache was made from, where the entry itself is
 * kept and for as long. A page that takes the entry has read those things too.
 */
final class Sources
{
    /** The kind of read that an entry is. Its names are ids. */
    public const ENTRY = 'entry';
    /**
     * Beside its reads, each entry has this. It holds a mark of RecentPurges, for when the entry was looked up to
     * be made, and the narrowest tags of the reads, with spaces.
     */
    public const MADE = 'made';
    public const GROUP = 'selvedge';
    public const ROW_PREFIX = '_transient_selvedge_';
    public const TIMEOUT_PREFIX = '_transient_timeout_selvedge_';

    private const MAX_NAMES = 600;
    private const MAX_SECONDS = 365 * 86400;
    /** Entries that were made from other entries are followed this far. */
    private const MAX_DEPTH = 6;
    private const MAX_LOOKUPS = 20000;

    private Page $page;
    /** @var array<string, Lookup> The last look for each entry since it was stored. */
    private array $lookups = [];
    /** @var array<string, true> Entries that were found, and may be shown only if their sources are known. */
    private array $needed = [];

    public function __construct(Page $page)
    {
        $this->page = $page;
        wp_cache_add_global_groups([self::GROUP]);
    }

    public static function id(string $prefix, string $group, string $key): string
    {
        return substr(md5("$prefix $group $key"), 0, 16);
    }

    /**
     * Whether a value is a time that versions other entries. A plugin renews it to drop them all at once, and
     * their own sources say more exactly which pages that changes.
     *
     * @param mixed $value
     */
    public static function isVersion(string $name, $value): bool
    {
        return is_scalar($value)
            && preg_match('/^(?:0\.\d+ )?\d{10}(?:\.\d+)?$/', (string) $value)
            && preg_match('/version|prefix|changed|salt/i', $name);
    }

    public function lookedUp(string $id, bool $wasFound, bool $needsSources): void
    {
        if (count($this->lookups) + count($this->needed) > self::MAX_LOOKUPS) {
            $this->page->readAgain(Page::unknown());
            $this->lookups = [];
            $this->needed = [];
        }
        if ($wasFound) {
            $this->page->read(self::ENTRY, $id);
        }
        $this->lookups[$id] = new Lookup($this->page, $wasFound, $this->lookups[$id] ?? null);
        if ($wasFound && $needsSources) {
            $this->needed[$id] = true;
        }
    }

    /**
     * Called before the entry is stored, so that no request finds it without its sources.
     *
     * @return array<string, string[]>|null What it was made from, or null if it was not looked up first.
     */
    public function made(string $id, int $seconds): ?array
    {
        $lookup = $this->lookups[$id] ?? null;
        if (!$lookup) {
            return null;
        }
        unset($this->lookups[$id]);
        $new = $lookup->readSince($this->page);
        // The new value may be the old one with more in it.
        $old = $lookup->wasFound ? self::load([$id])[$id] ?? [] : [];
        $both = array_map(
            static fn(array $names): array => array_values(array_unique($names)),
            array_merge_recursive($old, $new)
        );
        $fits = static fn(array $reads): bool => count($reads, COUNT_RECURSIVE) <= self::MAX_NAMES;
        $kept = $fits($both) ? $both : ($fits($new) ? $new : Page::unknown());
        $made = [RecentPurges::mark($lookup->time), implode(' ', array_unique(Tagging::narrowest($kept)))];
        self::save($id, [self::MADE => $made] + $kept, $seconds);
        return $new;
    }

    /** What is stored next under this id is not made from what was read before now. */
    public function forgetLookups(string $id): void
    {
        unset($this->lookups[$id]);
    }

    /**
     * Gives the page the sources of every entry that it took.
     *
     * @return array<string, array<string, string[]>> Those that are known, by id.
     */
    public function addToPage(): array
    {
        $done = [];
        $known = [];
        for ($depth = 0; $ids = array_diff($this->page->names(self::ENTRY), $done); $depth++) {
            $found = self::load($ids);
            if ($depth === self::MAX_DEPTH) {
                $this->page->readAgain(Page::unknown());
                break;
            } elseif (array_intersect_key($this->needed, array_diff_key(array_flip($ids), $found))) {
                $this->page->readAgain(Page::unknown());
            }
            foreach ($found as $reads) {
                $this->page->readAgain(array_diff_key($reads, [self::MADE => true]));
            }
            $done = array_merge($done, $ids);
            $known += $found;
        }
        return $known;
    }

    /**
     * @param string[] $ids
     * @return array<string, array<string, string[]>> By id, for those that are known.
     */
    public static function load(array $ids): array
    {
        if (wp_using_ext_object_cache()) {
            return array_filter(wp_cache_get_multiple($ids, self::GROUP), 'is_array');
        }
        $found = [];
        foreach (OwnRows::get(preg_filter('/^/', self::ROW_PREFIX, $ids)) as $name => $json) {
            $found[substr($name, strlen(self::ROW_PREFIX))] = json_decode($json, true);
        }
        return array_filter($found, 'is_array');
    }

    /** @param array<string, string[]> $reads */
    public static function save(string $id, array $reads, int $seconds): void
    {
        // A little longer than the entry, which is stored after this.
        $seconds = $seconds > 0 ? min($seconds + MINUTE_IN_SECONDS, self::MAX_SECONDS) : self::MAX_SECONDS;
        if (wp_using_ext_object_cache()) {
            wp_cache_set($id, $reads, self::GROUP, $seconds);
        } else {
            // As a transient, so that WordPress deletes it when it has expired.
            $json = json_encode($reads) ?: (string) json_encode(Page::unknown());
            OwnRows::put([self::ROW_PREFIX . $id => $json, self::TIMEOUT_PREFIX . $id => (string) (time() + $seconds)]);
        }
    }

    public static function forget(string $id): void
    {
        if (wp_using_ext_object_cache()) {
            wp_cache_delete($id, self::GROUP);
        } else {
            OwnRows::delete(self::ROW_PREFIX . $id, self::TIMEOUT_PREFIX . $id);
        }
    }

    /** Drops the entries that were made before the plugin could see from what, so that they are made again. */
    public static function dropUnknownEntries(): void
    {
        global $wpdb;
        if (wp_using_ext_object_cache()) {
            wp_cache_flush();
            return;
        }
        // A brief one may be a lock or a login's code, and is soon gone anyway.
        $prefix = '_transient_timeout_';
        $sql = "UPDATE $wpdb->options SET option_value = '1' WHERE option_name LIKE %s AND option_value + 0 > %d";
        $wpdb->query($wpdb->prepare($sql, '%' . $wpdb->esc_like($prefix) . '%', time() + HOUR_IN_SECONDS));
    }
}
