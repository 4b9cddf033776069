<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Bookkeeping;
use Selvedge\Registry;
use Selvedge\Sql\Shape;
use Selvedge\Tags;
use Selvedge\Write\Relevance;

/**
 * Turns what a page has read into its tags, and the lines that the registry must have for writes to purge them.
 * Where a page has read too much of one kind to name it all, a wider tag stands in.
 */
final class Tagging
{
    /** How many options and fields get tags of their own, at each try to fit a header. */
    private const ROOM = [[50, 60], [5, 60], [0, 0]];
    private const MAX_ROWS_OF_A_SHAPE = 20;
    private const MAX_TRANSIENTS = 60;

    /** WordPress's own, and the properties of a menu's item, for which it looks among the fields. */
    private const CORES_FIELDS = '/^post (?:_wp_|_thumbnail_id$|_menu_item_'
        . '|(?:menu_item_parent|object_id|object|type|target|attr_title|description|classes|xfn)$)/';

    /** @var string[] */
    public array $tags = [];
    /** @var string[] */
    public array $lines = [];
    private Registry $registry;
    private int $roomForOptions;
    private int $roomForFields;

    /** @param array<string, string[]> $reads As Page gives them. */
    public static function of(array $reads, Registry $registry): self
    {
        $adjustable = [];
        foreach ($reads as $kind => $names) {
            if (in_array(self::split($kind)[1], [Options::OPTION, Fields::FIELD], true)) {
                $adjustable[$kind] = $names;
            }
        }
        $fixed = new self(array_diff_key($reads, $adjustable), $registry, 0, 0);
        foreach (self::ROOM as [$options, $fields]) {
            $tagging = new self($adjustable, $registry, $options, $fields);
            $tagging->tags = array_merge($fixed->tags, $tagging->tags);
            if (Tags::fit($tagging->tags)) {
                break;
            }
        }
        array_push($tagging->lines, ...$fixed->lines);
        $tagging->tags = Tags::fold(array_values(array_unique($tagging->tags)));
        return $tagging;
    }

    /**
     * The narrowest tags that a write to any of these purges, however pages are tagged for them.
     *
     * @param array<string, string[]> $reads
     * @return string[]
     */
    public static function narrowest(array $reads): array
    {
        $tags = $reads[Page::TAG] ?? [];
        foreach ($reads as $prefixedKind => $names) {
            [$prefix, $kind] = self::split($prefixedKind);
            foreach ($kind === Page::TAG ? [] : $names as $name) {
                if ($kind === Options::COMMON || $kind === Options::OPTION) {
                    $tags[] = $prefix . Tags::option($name);
                } elseif ($kind === Fields::FIELD) {
                    [$type, $id, $key] = explode(' ', $name, 3);
                    $tags[] = $prefix . Tags::field($type, (int) $id, $key);
                    $tags[] = $prefix . Tags::field($type, (int) $id, '');
                } elseif ($kind === Transients::TRANSIENT) {
                    $tags[] = $prefix . Tags::transient($name);
                } elseif ($kind === Tables::ROWS) {
                    [$shape, $key] = explode("\t", $name, 2);
                    array_push($tags, Tags::rows($shape, $key), Tags::table((string) strstr($shape, ' ', true)));
                }
            }
        }
        return $tags;
    }

    /** @return array{string, string} The prefix of its site, and the rest. */
    private static function split(string $kind): array
    {
        return preg_match('/^(b\d+-)(.*)/', $kind, $parts) ? [$parts[1], $parts[2]] : ['', $kind];
    }

    /** @param array<string, string[]> $reads */
    private function __construct(array $reads, Registry $registry, int $roomForOptions, int $roomForFields)
    {
        $this->registry = $registry;
        $this->roomForOptions = $roomForOptions;
        $this->roomForFields = $roomForFields;
        foreach ($reads as $prefixedKind => $names) {
            [$prefix, $kind] = self::split($prefixedKind);
            if ($kind === Page::TAG) {
                array_push($this->tags, ...self::withoutParts($names));
            } elseif ($kind === Options::COMMON || $kind === Options::OPTION) {
                $this->options($prefix, $names, $kind === Options::OPTION);
            } elseif (in_array($kind, [Options::NETWORK, Transients::FILLED, Transients::MISSED], true)) {
                $this->register(Registry::UNTAGGED, $kind, $names);
            } elseif ($kind === Fields::FIELD) {
                $this->fields($prefix, $names);
            } elseif ($kind === Fields::LISTED) {
                $this->register(Registry::LISTED, Fields::FIELD, $names);
            } elseif ($kind === Transients::TRANSIENT) {
                $this->transients($prefix, $names);
            } elseif ($kind === Tables::ROWS) {
                $this->rows($names);
            }
        }
    }

    /**
     * Whatever purges a part of a post or term also purges the whole.
     *
     * @param string[] $tags
     * @return string[]
     */
    private static function withoutParts(array $tags): array
    {
        $wholes = preg_grep('/^(?:b\d+-)?(?:post|term)-\d+$/', $tags) ?: [];
        $links = str_replace(['post-', 'term-'], ['link-', 'termlink-'], $wholes);
        return array_values(array_diff($tags, $links, preg_filter('/post-/', 'meta-', $wholes)));
    }

    /** @param string[] $names */
    private function options(string $prefix, array $names, bool $mayTag): void
    {
        $untold = $this->registry->without(Registry::UNTAGGED, Options::OPTION, $names);
        if (!$untold) {
            return;
        }
        $tagged = $mayTag ? array_filter($untold, [Relevance::class, 'isPluginsOption']) : [];
        // Those that are read first are the likeliest to be read by every page.
        $tagged = array_slice(array_reverse($tagged), 0, $this->roomForOptions);
        $this->register(Registry::UNTAGGED, Options::OPTION, array_diff($untold, $tagged));
        $this->register(Registry::TAGGED, Options::OPTION, $tagged);
        foreach ($tagged as $name) {
            $this->tags[] = $prefix . Tags::option($name);
        }
    }

    /** @param string[] $names */
    private function fields(string $prefix, array $names): void
    {
        $owners = [];
        foreach ($names as $name) {
            [$type, $id, $key] = explode(' ', $name, 3);
            $owners["$type $key"][] = $id;
        }
        $untold = $this->registry->without(Registry::UNTAGGED, Fields::FIELD, array_keys($owners));
        // A field that is read of many posts is the first to go without tags.
        $counts = array_map('count', array_intersect_key($owners, array_flip($untold)));
        asort($counts);
        $room = $this->roomForFields;
        foreach (array_keys($counts) as $field) {
            [$type, $key] = explode(' ', $field, 2);
            // Without tags, these would have every count of a visit purge all pages that load the post.
            $needsTags = $key === '' || Bookkeeping::isField($key);
            $ids = $needsTags ? $owners[$field] : array_diff($owners[$field], $owners["$type "] ?? []);
            if (!$ids) {
                continue;
            }
            $isTagged = $needsTags || (count($ids) <= $room && !preg_match(self::CORES_FIELDS, $field));
            $this->register($isTagged ? Registry::TAGGED : Registry::UNTAGGED, Fields::FIELD, [$field]);
            $room -= $isTagged && !$needsTags ? count($ids) : 0;
            if ($isTagged) {
                array_push($this->tags, ...preg_filter('/^/', $prefix . Tags::fieldPrefix($type, $key), $ids));
            }
        }
    }

    /** @param string[] $names */
    private function transients(string $prefix, array $names): void
    {
        $this->register(Registry::TAGGED, Transients::TRANSIENT, $names);
        $areFew = count($names) <= self::MAX_TRANSIENTS;
        $tags = $areFew ? array_map([Tags::class, 'transient'], $names) : [Tags::TRANSIENTS];
        array_push($this->tags, ...preg_filter('/^/', $prefix, $tags));
    }

    /** @param string[] $names */
    private function rows(array $names): void
    {
        $keys = [];
        $tables = [];
        foreach ($names as $name) {
            [$shape, $key] = explode("\t", $name, 2);
            $keys[$shape][] = $key;
        }
        foreach ($keys as $name => $list) {
            if (count($list) > self::MAX_ROWS_OF_A_SHAPE) {
                $name = Shape::named($name)->withoutKey()->name();
                $list = [''];
            }
            $this->lines[] = Registry::shapeLine($name);
            $tables[strstr($name, ' ', true)] = true;
            foreach ($list as $key) {
                $this->tags[] = Tags::rows($name, $key);
            }
        }
        array_push($this->tags, ...array_map([Tags::class, 'table'], array_map('strval', array_keys($tables))));
    }

    /** @param string[] $names */
    private function register(string $how, string $kind, array $names): void
    {
        foreach ($this->registry->without($how, $kind, $names) as $name) {
            $this->lines[] = Registry::line($how, $kind, $name);
        }
    }
}
