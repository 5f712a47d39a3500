<?php
// Searches homes by town and price, in the tables that feedflip keeps in step.
//   feedflip sync && php -S 127.0.0.1:8000, and open /search.php

function text(?string $value): string
{
    return htmlspecialchars($value ?? '');
}

$town = is_string($_GET['town'] ?? null) ? $_GET['town'] : '';
$most = filter_var($_GET['most'] ?? null, FILTER_VALIDATE_INT) ?: null;

// One statement sees one version, in both tables.
$search = (new PDO('sqlite:site.db'))->prepare(
    'SELECT type, town, price, description, url AS photo
     FROM homes LEFT JOIN home_photos ON home_photos.id = homes.id AND position = 0
     WHERE price <= ?' . ($town === '' ? '' : ' AND town = ?') . ' ORDER BY price LIMIT 24'
);
$search->execute([$most ?? PHP_INT_MAX, ...($town === '' ? [] : [$town])]);
?>
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Find a home</title>
<h1>Find a home</h1>
<form>
  <label>Town <input name="town" value="<?= text($town) ?>"></label>
  <label>Up to € <input name="most" type="number" value="<?= $most ?>"></label>
  <button>Search</button>
</form>
<?php foreach ($search as $home): ?>
<article>
  <h2><?= text($home['type']) ?> in <?= text($home['town']) ?>, €<?= number_format($home['price']) ?></h2>
  <?php if ($home['photo']): ?><img src="<?= text($home['photo']) ?>" alt="" width="320"><?php endif ?>
  <p><?= text($home['description']) ?></p>
</article>
<?php endforeach ?>
