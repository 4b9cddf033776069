<?php

declare(strict_types=1);

namespace Selvedge;

/**
 * The names that pages and purges share.
 */
final class Tags
{
    /** On everything that this WordPress serves. */
    public const ALL = 'wp';
    /** On pages of which it is not known what they read. Every purge names it. */
    public const UNKNOWN = 'wp-any';
    /** On pages that read too many transients to name each. */
    public const TRANSIENTS = 'transients';
    /** The most posts that a list can show and still count as one of the latest posts. */
    public const MAX_LATEST = 30;
    /**
     * A change to a post of these types purges the whole site, so no page needs tags for them. WordPress keeps
     * what it makes of them between requests, and a page does not always load them.
     */
    public const SITE_WIDE_TYPES = ['wp_global_styles', 'wp_template', 'wp_template_part', 'wp_font_face'];

    /** nginx answers 502 if PHP's headers pass 4 KiB, and cookies and other headers need room too. */
    private const MAX_BYTES = 2500;
    private const MAX_FOLDS = 3;
    private const NUMBERED = '/^((?:b\d+-)?(?:post|link|meta|term|termlink|in|user|comments'
        . '|(?:post|term|user)fields|f-[a-f\d]{4})-)(\d+)$/';

    /** On every page of one site of a network. */
    public static function blog(int $id): string
    {
        return "blog-$id";
    }

    /** Each site of a network numbers its own posts and terms. */
    public static function prefix(): string
    {
        $blog = get_current_blog_id();
        return $blog === 1 ? '' : "b$blog-";
    }

    /** Posts and terms that are looked up by slug, whether or not one is found. */
    public static function slug(string $slug): string
    {
        return 'slug-' . substr(md5(strtolower(rawurldecode($slug))), 0, 6);
    }

    /** Lists that are filtered or ordered by this meta key. */
    public static function metaKey(string $key): string
    {
        return 'key-' . rawurlencode(substr($key, 0, 40));
    }

    /**
     * Lists that include posts of a status that is not public.
     *
     * @param string[] $statuses
     * @return string[]
     */
    public static function statuses(array $statuses): array
    {
        return preg_filter('/^/', 'status-', array_map('rawurlencode', array_diff($statuses, ['publish', 'inherit'])));
    }

    /** One field of a post, term or user, or with an empty key all of them. */
    public static function field(string $type, int $id, string $key): string
    {
        return self::fieldPrefix($type, $key) . $id;
    }

    public static function fieldPrefix(string $type, string $key): string
    {
        return $key === '' ? "{$type}fields-" : 'f-' . substr(md5("$type $key"), 0, 4) . '-';
    }

    public static function option(string $name): string
    {
        return 'opt-' . substr(md5($name), 0, 5);
    }

    public static function transient(string $name): string
    {
        return 'tr-' . substr(md5($name), 0, 5);
    }

    /** On every page that read the table, for a write whose rows are unknown. */
    public static function table(string $name): string
    {
        return 'table-' . rawurlencode(strtolower($name));
    }

    /** @param string $shape The name of a Sql\Shape. */
    public static function rows(string $shape, string $key): string
    {
        return 'rows-' . substr(md5("$shape\t$key"), 0, 6);
    }

    /** @param string[] $tags */
    public static function fit(array $tags): bool
    {
        return strlen(implode(' ', $tags)) <= self::MAX_BYTES;
    }

    /**
     * Shortens a page's tags to fit a header: post-120 to post-129 become post-12x, and then post-1xx.
     *
     * @param string[] $tags
     * @return string[]
     */
    public static function fold(array $tags): array
    {
        $folds = [];
        $folded = $tags;
        while (!self::fit($folded)) {
            $families = [];
            $others = [];
            foreach ($tags as $tag) {
                if (preg_match(self::NUMBERED, $tag, $parts)) {
                    $families[$parts[1]][self::range($parts, $folds[$parts[1]] ?? 0)] = true;
                } else {
                    $others[] = $tag;
                }
            }
            $folded = array_merge($others, ...array_map('array_keys', array_values($families)));
            if (self::fit($folded)) {
                break;
            }
            $sizes = array_diff_key(array_map('count', $families), array_intersect($folds, [self::MAX_FOLDS]));
            if (!$sizes) {
                return [self::ALL, self::UNKNOWN];
            }
            $largest = array_search(max($sizes), $sizes, true);
            $folds[$largest] = ($folds[$largest] ?? 0) + 1;
        }
        return $folded;
    }

    /**
     * A purge's tags, with every range into which a page may have folded them.
     *
     * @param string[] $tags
     * @return string[]
     */
    public static function withRanges(array $tags): array
    {
        $all = array_fill_keys($tags, true);
        foreach ($tags as $tag) {
            for ($folds = 1; $folds <= self::MAX_FOLDS && preg_match(self::NUMBERED, $tag, $parts); $folds++) {
                $all[self::range($parts, $folds)] = true;
            }
        }
        return array_map('strval', array_keys($all));
    }

    /** @param string[] $parts The matches of NUMBERED. */
    private static function range(array $parts, int $folds): string
    {
        return $parts[1] . intdiv((int) $parts[2], 10 ** $folds) . str_repeat('x', $folds);
    }
}
