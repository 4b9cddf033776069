<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Tags;
use WP_Query;

/**
 * The tags of a query for posts: those that are purged when a post could join its result, leave it or move in it.
 * The posts that it found are tagged as they are loaded.
 */
final class PostList
{
    /** The columns whose change does not count as a post arriving or leaving. */
    private const COLUMNS = '/\b(?:post_(?:title|name|parent|author|password|mime_type|content|excerpt|modified)'
        . '|menu_order|comment_count|comment_status|ping_status)/';

    /**
     * @param bool $usesTotal Whether the number of all matching posts may be shown, as by links to other pages.
     * @param string $part "post", or "link" if no more than links to the posts is shown.
     * @return string[]
     */
    public static function tags(WP_Query $query, bool $usesTotal, string $part): array
    {
        // The page that shows the latest posts is named in its query, but lists others.
        $named = $query->is_posts_page ? [] : self::named($query->query_vars, $part);
        $isNamed = $named && $query->get('cache_results');
        if ($isNamed && !str_contains((string) $query->request, 'postmeta')) {
            return $named;
        }
        $sql = (string) preg_replace('/\s+/', ' ', (string) strstr((string) $query->request, 'FROM'));
        $types = self::values($sql, 'post_type') ?: ['any'];
        // Uncached posts are never seen being loaded.
        $areLoadsSeen = $query->get('cache_results') || $query->get('fields') === 'ids';
        if (!$areLoadsSeen || !self::isUnderstood($sql)) {
            return preg_filter('/^/', 'write-', $types);
        }
        preg_match_all('/term_taxonomy_id (?:NOT )?IN \(([\d, ]+)\)/', $sql, $found);
        $terms = preg_filter('/^/', 'in-', wp_parse_id_list(implode(',', $found[1])));
        $tags = array_merge($terms, array_map([Tags::class, 'metaKey'], self::metaKeys($sql)));
        $tags = array_merge($tags, Tags::statuses(self::values($sql, 'post_status')));
        if ($isNamed) {
            return array_merge($named, $tags);
        }
        if (strpos($sql, 'term_relationships') !== false && !$terms) {
            return preg_filter('/^/', 'write-', $types);
        }
        [$scope, $coveredColumn] = self::scope($query, $sql, $types, (bool) $terms, $usesTotal);
        preg_match_all(self::COLUMNS, $sql, $columns);
        foreach (array_diff($columns[0], [$coveredColumn]) as $column) {
            $tags = array_merge($tags, preg_filter('/$/', ".$column", $types));
        }
        $takesSticky = $query->is_home && !$query->get('ignore_sticky_posts')
            && array_intersect($types, ['post', 'any']);
        return array_merge($tags, $scope, $takesSticky ? ['sticky'] : []);
    }

    /** @return string[] The tags of a query that names its posts by id or by slug. */
    private static function named(array $asked, string $part): array
    {
        $ids = array_merge([$asked['p'] ?? 0, $asked['page_id'] ?? 0], (array) ($asked['post__in'] ?? []));
        $paths = [$asked['name'] ?? '', $asked['pagename'] ?? '', $asked['attachment'] ?? ''];
        $slugs = explode('/', implode('/', array_merge($paths, (array) ($asked['post_name__in'] ?? []))));
        $tags = array_map([Tags::class, 'slug'], array_values(array_filter($slugs)));
        foreach (array_filter(array_map('intval', $ids)) as $id) {
            array_push($tags, "$part-$id", "meta-$id");
        }
        return $tags;
    }

    /** @return string[] The keys of the fields that the SQL reads, or none if it may read any. */
    public static function metaKeys(string $sql): array
    {
        return preg_match('/meta_key\s+(<>|!=|NOT|LIKE|REGEXP|RLIKE)/', $sql) ? [] : self::values($sql, 'meta_key');
    }

    /** Whether it names the statuses that it finds, and the fields that it reads. */
    private static function isUnderstood(string $sql): bool
    {
        return self::values($sql, 'post_status')
            && !preg_match('/post_status (<>|!=|NOT)/', $sql)
            && (strpos($sql, 'postmeta') === false || self::metaKeys($sql));
    }

    /**
     * The narrowest group of posts that holds every possible result.
     *
     * @param string[] $types
     * @return array{string[], string} Its tags, and a column whose changes they already cover.
     */
    private static function scope(WP_Query $query, string $sql, array $types, bool $hasTerms, bool $usesTotal): array
    {
        $clauses = $query->tax_query ? $query->tax_query->queries : [];
        $needsTerm = $hasTerms && $query->tax_query && $query->tax_query->relation === 'AND'
            && array_intersect(array_column($clauses, 'operator'), ['IN', 'AND']);
        // A plugin that widens a search may have joined its own condition by OR.
        if ($query->is_search) {
            return [preg_filter('/^/', 'list-', $types), ''];
        } elseif ($needsTerm) {
            return [[], ''];
        } elseif (preg_match('/AND \(?\w+\.post_author (?:= |IN \()([\d,]++)(?!\)? OR)/', $sql, $authors)) {
            return [preg_filter('/^/', 'by-', explode(',', $authors[1])), 'post_author'];
        } elseif (preg_match('/AND \w+\.post_parent = (\d+)/', $sql, $parent) && $parent[1] > 0) {
            return [["under-$parent[1]"], 'post_parent'];
        } elseif ((int) $query->get('year') > 0) {
            $month = (int) $query->get('monthnum');
            return [['dated-' . (int) $query->get('year') . ($month ? sprintf('-%02d', $month) : '')], ''];
        }
        $latest = $usesTotal ? 0 : self::latest($sql);
        return [preg_filter('/^/', $latest && $types !== ['any'] ? "latest-$latest-" : 'list-', $types), ''];
    }

    /** How many of the newest posts it can reach, if it asks for nothing but the newest. Otherwise 0. */
    private static function latest(string $sql): int
    {
        $shape = '/^FROM \w+ WHERE 1=1 (.*) ORDER BY \w+\.post_date DESC LIMIT (\d+), (\d+) ?$/';
        if (!preg_match($shape, $sql, $parts) || count(self::values($sql, 'post_type')) !== 1) {
            return 0;
        }
        $leftOut = preg_match('/ID NOT IN \(([\d,]+)\)/', $sql, $ids) ? substr_count($ids[1], ',') + 1 : 0;
        $plain = "/\\w+\\.(post_type = '[\\w-]+'|post_status = 'publish'|ID NOT IN \\([\\d,]+\\))|AND|[ ()]/";
        $reach = (int) $parts[2] + (int) $parts[3] + $leftOut;
        return preg_replace($plain, '', $parts[1]) === '' && $reach <= Tags::MAX_LATEST ? $reach : 0;
    }

    /** @return string[] What the SQL compares a column with, by = or IN. */
    private static function values(string $sql, string $column): array
    {
        preg_match_all("/$column ?(?:= ?('[^']*')|IN ?\\(([^)]*)\\))/", $sql, $found);
        preg_match_all("/'([^']*)'/", implode(',', array_merge($found[1], $found[2])), $values);
        return array_values(array_unique($values[1]));
    }
}
