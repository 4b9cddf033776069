<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Tags;

/**
 * The lists that posts have arrived in or left. Read\PostList and Read\Queries give pages the same tags.
 */
final class Lists
{
    /**
     * @param array[] $rows Each post as it was while public, and as it is if it is public now.
     * @param string $written The ids of all posts that this request wrote, with commas.
     * @return string[]
     */
    public static function tags(array $rows, string $written): array
    {
        global $wpdb;
        $tags = [];
        foreach ($rows as $row) {
            ['ID' => $id, 'post_type' => $type, 'post_date' => $date] = $row;
            $month = substr($date, 0, 7);
            array_push($tags, "list-$type", 'list-any', 'dated-' . substr($date, 0, 4), "dated-$month");
            // A list of recent comments leaves out those of posts that are not public.
            $row['comment_count'] > 0 && $tags[] = 'comments';
            $terms = $wpdb->prepare("SELECT term_taxonomy_id FROM $wpdb->term_relationships WHERE object_id = %d", $id);
            array_push($tags, ...preg_filter('/^/', 'in-', $wpdb->get_col($terms)));

            if ($row['post_status'] !== 'publish') {
                // It is an upload, which is in none of the lists below.
                continue;
            }
            $public = $wpdb->prepare("FROM $wpdb->posts WHERE post_type = %s AND post_status = 'publish'", $type);
            array_push($tags, ...preg_filter('/^/', 'beside-', self::neighbours($public, $date)));
            $others = "SELECT ID $public AND ID NOT IN ($written)";
            $newer = $wpdb->get_col($others . $wpdb->prepare(' AND post_date > %s LIMIT %d', $date, Tags::MAX_LATEST));
            for ($reach = count($newer) + 1; $reach <= Tags::MAX_LATEST; $reach++) {
                $tags[] = "latest-$reach-$type";
            }
            $next = gmdate('Y-m-d', (int) strtotime("$month-01 +1 month"));
            $inMonth = $wpdb->prepare(' AND post_date >= %s AND post_date < %s LIMIT 1', "$month-01", $next);
            $wpdb->get_var($others . $inMonth) || $tags[] = "months-$type";
            $byAuthor = $wpdb->prepare(' AND post_author = %d LIMIT 1', $row['post_author']);
            $wpdb->get_var($others . $byAuthor) || array_push($tags, 'authors', "authors-$type");
        }
        return $tags;
    }

    /** @return string[] The posts whose link to the previous or the next post could lead to one of this date. */
    private static function neighbours(string $public, string $date): array
    {
        global $wpdb;
        $from = $wpdb->get_var("SELECT MAX(post_date) $public" . $wpdb->prepare(' AND post_date < %s', $date));
        $to = $wpdb->get_var("SELECT MIN(post_date) $public" . $wpdb->prepare(' AND post_date > %s', $date));
        $between = $wpdb->prepare(' AND post_date BETWEEN %s AND %s', $from ?? $date, $to ?? $date);
        return $wpdb->get_col("SELECT ID $public" . $between);
    }
}
