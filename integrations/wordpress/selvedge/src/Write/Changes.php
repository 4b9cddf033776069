<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Outbox;
use Selvedge\Tags;

/**
 * Collects what a request writes, and purges it once the request is done. WordPress fires its hooks in the middle
 * of a save, and a purge sent then would let the edge fetch and keep a page that is half saved.
 */
final class Changes
{
    /** An import that runs for long is purged as it goes. */
    private const MAX_WAIT_SECONDS = 10;
    private const MAX_POSTS = 500;

    /** @var array<int, array<int, PostChange>> By site and post. */
    private array $posts = [];
    /** @var array<int, array<int, int>> The number of posts that each recounted term had, by site. */
    private array $counts = [];
    /** @var array<string, true> */
    private array $tags = [];
    /** @var string[] */
    private array $prefixes = [];
    private ?int $since = null;

    public function post(int $id): PostChange
    {
        $this->since ??= time();
        return $this->posts[get_current_blog_id()][$id] ??= new PostChange();
    }

    public function beforeRecount(int $termTaxonomyId): void
    {
        global $wpdb;
        $count = $wpdb->prepare("SELECT count FROM $wpdb->term_taxonomy WHERE term_taxonomy_id = %d", $termTaxonomyId);
        $this->counts[get_current_blog_id()][$termTaxonomyId] ??= (int) $wpdb->get_var($count);
    }

    public function tag(string ...$tags): void
    {
        $this->sharedTag(...preg_filter('/^/', Tags::prefix(), $tags));
    }

    /** Tags that are the same on every site of a network. */
    public function sharedTag(string ...$tags): void
    {
        $this->tags += array_fill_keys($tags, true);
    }

    public function site(): void
    {
        $this->sharedTag(Tags::blog(get_current_blog_id()));
    }

    public function prefix(string $path): void
    {
        $this->prefixes[] = $path;
    }

    /** Called between two saves. */
    public function sendIfLong(): void
    {
        $isLate = PHP_SAPI === 'cli' && $this->since !== null && time() - $this->since >= self::MAX_WAIT_SECONDS;
        if ($isLate || array_sum(array_map('count', $this->posts)) >= self::MAX_POSTS) {
            $this->send();
        }
    }

    /** @param bool $retries Whether to send the kept purges even if there is nothing new. */
    public function send(bool $retries = false): void
    {
        try {
            foreach (array_keys($this->posts + $this->counts) as $blog) {
                $this->tagBlog($blog);
            }
        } catch (\Throwable $error) {
            // A save must not fail because of its purge.
            error_log("Selvedge purges everything, since it could not tell what changed: $error");
            $this->sharedTag(Tags::ALL);
        }
        $tags = Tags::withRanges(array_map('strval', array_keys($this->tags)));
        $selectors = array_filter(['tags' => $tags ? [...$tags, Tags::UNKNOWN] : [], 'prefixes' => $this->prefixes]);
        [$this->posts, $this->counts, $this->tags, $this->prefixes, $this->since] = [[], [], [], [], null];
        if ($selectors || ($retries && Outbox::isDue())) {
            Outbox::send($selectors);
        }
    }

    private function tagBlog(int $blog): void
    {
        $isSwitched = $blog !== get_current_blog_id() && switch_to_blog($blog);
        try {
            $tags = isset($this->posts[$blog]) ? PostTags::of($this->posts[$blog]) : [];
            $tags === null ? $this->site() : $this->tag(...$tags);
            isset($this->counts[$blog]) && $this->tagCounts($this->counts[$blog]);
        } finally {
            $isSwitched && restore_current_blog();
        }
    }

    /** @param array<int, int> $before */
    private function tagCounts(array $before): void
    {
        global $wpdb;
        $ids = implode(',', array_keys($before));
        foreach ($wpdb->get_results("SELECT * FROM $wpdb->term_taxonomy WHERE term_taxonomy_id IN ($ids)") as $term) {
            $counts = [$before[$term->term_taxonomy_id], (int) $term->count];
            if ($counts[0] !== $counts[1]) {
                $this->tag("term-$term->term_id", "counts-$term->taxonomy", 'counts-any');
                // Most lists of terms leave out the empty ones.
                min($counts) === 0 && $this->tag("terms-$term->taxonomy", 'terms-any');
            }
        }
    }
}
