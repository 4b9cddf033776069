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
    /** Its cache was cleaned, which may be all that is heard of a write by another connection. */
    public bool $wasCleaned = false;
    /** Its write was seen, so `$before` is surely from before. */
    public bool $isExplained = false;
    /** @var string[] Those of the pages that read the fields that changed. */
    public array $fieldTags = [];
    /** @var array<string, true> The keys of the changed fields by which lists are chosen or sorted. */
    public array $listedKeys = [];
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
