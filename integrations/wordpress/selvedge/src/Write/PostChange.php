<?php

declare(strict_types=1);

namespace Selvedge\Write;

/**
 * What one request has done to one post.
 */
final class PostChange
{
    /** @var array<string, mixed>|null Its row before the request, or null if it is new. */
    public ?array $before = null;
    public bool $hasBefore = false;
    /** Its cache was cleaned, which may be all that is heard of a plugin's own SQL. */
    public bool $wasCleaned = false;
    /** One of WordPress's own functions wrote it, so `$before` is surely from before. */
    public bool $isExplained = false;
    /** @var array<string, true> */
    public array $metaKeys = [];
    /** @var int[] The term_taxonomy_id of each term that it gained or lost. */
    public array $terms = [];

    public function remember(?\WP_Post $post): self
    {
        if (!$this->hasBefore) {
            $this->before = $post ? get_object_vars($post) : null;
            $this->hasBefore = true;
        }
        return $this;
    }
}
